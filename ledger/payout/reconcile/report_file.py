"""What a report's file says, whichever its format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ledger.payout.report import Choice, Report

MAX_REPORT_BYTES = 64 * 2**20
HEADING = ("status", "level", "ledger", "checkpoint")


@dataclass(frozen=True)
class ReportFile:
    status: str
    level: str
    ledger: str
    checkpoint: str
    period: Choice
    #: The first way in which the file differs from a report, if there is one.
    difference: Callable[[Report], str | None]
    #: Whether it has words that this edition would not write, and the edition that it names.
    is_reworded: Callable[[Report], bool] = lambda _report: False
    edition: str | None = None
    #: The members whose countersignatures it takes objections from. These are no part of its checkpoint.
    objectors: frozenset[int] = frozenset()
    #: Nor are the times at which it says that periods were witnessed.
    times: Mapping[int, datetime] = field(default_factory=dict)
    #: What else it holds, which no ledger can confirm.
    extras: tuple[str, ...] = ()


def read_times(pairs: Iterable[tuple[str | int, str]]) -> dict[int, datetime]:
    """From periods and ISO 8601 times. The zone is set, so that one in another does not match."""
    return {int(period): datetime.fromisoformat(text).replace(tzinfo=UTC) for period, text in pairs}
