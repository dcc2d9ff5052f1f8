"""A report names its checkpoint, so it is made again from the ledger as it stood then, and compared."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from fl_core.errors import InputError
from fl_core.readers.decoding import read_text
from fl_core.readers.grids import read_separated
from fl_core.readers.names import listing
from ledger.audit.verdict import Anchors, Audit, Level, Scope
from ledger.audit.verify import Progress, verify
from ledger.chain.errors import Invalid, Unproven
from ledger.chain.finality import times_by_period
from ledger.payout.collector import Collector
from ledger.payout.formats.csv import as_text
from ledger.payout.reconcile.json import read_json
from ledger.payout.reconcile.pages import META, read_page
from ledger.payout.reconcile.report_file import MAX_REPORT_BYTES, ReportFile
from ledger.payout.reconcile.tables import read_table, read_workbook
from ledger.payout.report import Report
from ledger.payout.rows import COLUMNS

_LEVELS = get_args(Level)
_UNSEEN_OBJECTION = (
    "{} cannot be checked: it lists an objection from a countersignature that this audit has not seen; "
    "give that member's final checkpoint with --checkpoint"
)
_OTHER_EDITION = (
    "the payments in {} match the ledger, but only the edition that wrote it, fl-ledger {}, can check its "
    "words; check it with that, or write the report again"
)


def verify_report(
    location: str | Path, path: Path, anchors: Anchors, scope: Scope, progress: Progress
) -> Audit:
    file = _read(path)
    size = re.match(r"[0-9]{1,9}(?=:)", file.checkpoint)
    collector = Collector(int(size[0]) if size else 0)
    audit = verify(location, anchors, scope, observer=collector, progress=progress)
    if audit.chain is None:
        return audit
    numbers = {name: number for number, name in enumerate(audit.chain.roster.seats, 1)}
    if file.objectors - {numbers[one.member] for one in audit.objections if one.block is None}:
        audit.findings.insert(0, Unproven("report", _UNSEEN_OBJECTION.format(path.name)))
        return audit
    if isinstance(found := _matching(file, collector, audit), str):
        audit.findings.insert(0, Invalid("report", f"{path.name} does not match the ledger: {found}"))
        return audit
    if _LEVELS.index(file.level) > _LEVELS.index(audit.level):
        audit.not_checked.append(f"the report's word that the ledger holds at level {file.level}")
    # Copies of a ledger keep different checkpoints, so one may show an earlier time than another.
    shown = times_by_period(audit.closings)
    if unconfirmed := [str(period) for period, time in file.times.items() if shown.get(period) != time]:
        audit.not_checked.append(
            f"the report's time for period {listing(unconfirmed)}, which this copy does not show"
        )
    audit.not_checked += file.extras
    if (reworded := file.is_reworded(found)) and file.edition:
        audit.findings.insert(0, Unproven("report", _OTHER_EDITION.format(path.name, file.edition)))
        return audit
    audit.notes.append(f"{path.name} matches the ledger at checkpoint {file.checkpoint}")
    if reworded:
        audit.not_checked.append("the report's words and layout, which are those of release 0.1.0")
    return audit


def _matching(file: ReportFile, collector: Collector, audit: Audit) -> Report | str:
    """The ledger's report that the file agrees with, or how it differs."""
    chain = collector.chain
    if chain is None or file.checkpoint != str(chain.checkpoint) or file.ledger != chain.id.hex():
        return "it names another ledger, or a checkpoint that is not in this one"
    if file.level not in _LEVELS:
        return f"{file.level[:20]!r} is not a level"
    differences = []
    # A provisional report may come from either kind of audit.
    for sound in [True] if file.status == "VERIFIED" else [False] if chain.sealed else [True, False]:
        try:
            report = collector.report(cast(Level, file.level), sound).of_period(file.period)
        except InputError as error:
            return str(error)
        report = report.with_times(file.times)
        if file.objectors:  # more members may have countersigned since
            known = [
                one
                for one in audit.objections
                if one.block or report.numbers.get(one.member) in file.objectors
            ]
            report = replace(report, objections=known)
        if (difference := file.difference(report)) is None:
            return report
        differences.append(difference)
    return differences[0]


def _read(path: Path) -> ReportFile:
    try:
        if zipfile.is_zipfile(path):
            return read_workbook(path)
        text = re.sub(r"\r\n?", "\n", read_text(path, MAX_REPORT_BYTES))
        if text.lstrip().startswith("{"):
            return read_json(text)
        if meta := META.search(text):
            return read_page(text, meta)
        return read_table(read_separated(path, text, COLUMNS), as_text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a CSV, JSON, XLSX or HTML report of `ledger payout`: {error}"
        ) from error
