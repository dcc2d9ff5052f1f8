"""One self-contained, printable page with charts and statements."""

import jinja2

from ledger.payout import charts, wording
from ledger.payout.report import Payee, Report

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ledger.payout"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(charts=charts, wording=wording)
_TEMPLATES.filters["percent"] = lambda value, places=2: f"{value:.{places}%}"


def render(report: Report, member: Payee | None = None) -> bytes:
    """With `member`, the page is that member's statement alone."""
    return _TEMPLATES.get_template("report.html").render(report=report, member=member).encode()
