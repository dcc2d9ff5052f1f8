"""One module for each report format. Each has `render(report) -> bytes`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ledger.payout.report import Report

FORMATS = ("table", "csv", "json", "xlsx", "html")


def render(report: "Report", name: str) -> bytes:
    rendered: bytes = import_module(f"{__name__}.{name}").render(report)
    return rendered
