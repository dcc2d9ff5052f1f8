"""`ledger payout`: verify, and then report."""

from dataclasses import replace
from pathlib import Path

from ledger.audit.verdict import Anchors, Audit, Scope
from ledger.audit.verify import Progress, verify
from ledger.chain.finality import times_by_period
from ledger.payout.collector import Collector
from ledger.payout.report import Report


def payout(
    location: str | Path,
    anchors: Anchors | None = None,
    scope: Scope | None = None,
    *,
    progress: Progress = lambda _done, _rounds: None,
) -> tuple[Audit, Report | None]:
    """Verify, then report. A wrong ledger has no report, and an unproven one has a provisional report."""
    collector = Collector()
    audit = verify(
        location, anchors, replace(scope or Scope(), resume=True), observer=collector, progress=progress
    )
    if audit.verdict == "failed" or audit.chain is None:
        return audit, None
    report = collector.report(audit.level, all(finding.check == "unsealed" for finding in audit.findings))
    return audit, replace(report, objections=audit.objections).with_times(times_by_period(audit.closings))
