"""`verify --report`: does a report say what the ledger says?

A report names its checkpoint, so it is made again from the ledger as it stood then, and the two are compared.
"""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, cast, get_args

from fl_core.errors import InputError
from ledger.audit.verdict import Anchors, Audit, Level, Scope
from ledger.audit.verify import Progress, verify
from ledger.chain.errors import Invalid
from ledger.chain.files import read_small
from ledger.payout.formats import csv as csv_format
from ledger.payout.formats import json as json_format
from ledger.payout.report import Collector, Report
from ledger.payout.rows import COLUMNS, Cell, rows

MAX_REPORT_BYTES = 64 * 2**20
_LEVELS = get_args(Level)
_HEADING = ("status", "level", "ledger", "checkpoint")
#: The columns that hold one of a few words, and the letter case in which a report writes each.
_CASES = {"currency": str.upper, "status": str.upper} | dict.fromkeys(("kind", "level", "clients"), str.lower)
_META = re.compile(r'<meta name="fl-ledger" content="(\S+) (\S+) (\S+) (\S+) ([0-9]{1,5})">')
_PLAIN = re.compile(r"[0-9]{1,30}([.,][0-9]{1,30})?([eE]-[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’ \xa0\u202f])[0-9]{3}(\1[0-9]{3}){0,5}((?!\1)[.,][0-9]{1,30})?")


@dataclass(frozen=True)
class Claim:
    status: str
    level: str
    ledger: str
    checkpoint: str
    #: The first way in which the file differs from a report, if there is one.
    difference: Callable[[Report], str | None]


def verify_report(
    location: str | Path, path: Path, anchors: Anchors, scope: Scope, progress: Progress
) -> Audit:
    claim = _read(path)
    size = re.match(r"[0-9]{1,9}(?=:)", claim.checkpoint)
    collector = Collector(int(size[0]) if size else 0)
    audit = verify(location, anchors, scope, observer=collector, progress=progress)
    if audit.chain is not None:
        if difference := _difference(claim, collector):
            audit.findings.insert(
                0, Invalid("report", f"{path.name} does not match the ledger: {difference}")
            )
        else:
            audit.notes.append(f"{path.name} matches the ledger at checkpoint {claim.checkpoint}")
            if _LEVELS.index(claim.level) > _LEVELS.index(audit.level):
                audit.not_checked.append(f"the report's word that the ledger holds at level {claim.level}")
    return audit


def _difference(claim: Claim, collector: Collector) -> str | None:
    chain = collector.chain
    if chain is None or claim.checkpoint != str(chain.checkpoint) or claim.ledger != chain.id.hex():
        return "it names another ledger, or a checkpoint that is not in this one"
    if claim.level not in _LEVELS:
        return f"{claim.level[:20]!r} is not a level"
    # A provisional report may come from either kind of audit.
    kinds = [True] if claim.status == "VERIFIED" else [False] if chain.sealed else [True, False]
    found = [claim.difference(collector.report(cast(Level, claim.level), sound)) for sound in kinds]
    return found[0] if all(found) else None


def _read(path: Path) -> Claim:
    try:
        if zipfile.is_zipfile(path):
            return _workbook(path)
        text = read_small(path, MAX_REPORT_BYTES)
        if text.lstrip().startswith("{"):
            return _json(text)
        return _html(text, meta) if (meta := _META.search(text)) else _csv(text)
    except (
        ValueError,
        KeyError,
        TypeError,
        SyntaxError,
        RecursionError,
        csv.Error,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} is not a CSV, JSON, XLSX or HTML report of `ledger payout`: {error}"
        ) from error


def _json(text: str) -> Claim:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return fields

    found = json.loads(text, object_pairs_hook=unique)

    def difference(report: Report) -> str | None:
        due = json.loads(json_format.render(report))
        return _json_difference(found, due, "")

    if missing := [key for key in _HEADING if key not in found]:
        raise ValueError(f"it has no key {missing[0]}")
    status, level, ledger, checkpoint = (str(found[key]) for key in _HEADING)
    return Claim(status, level, ledger, checkpoint, difference)


def _json_difference(said: Any, due: Any, path: str) -> str | None:
    if said == due:
        return None
    if isinstance(said, list) and isinstance(due, list):
        said, due = dict(enumerate(said)), dict(enumerate(due))
    if not isinstance(said, dict) or not isinstance(due, dict):
        return f"it gives {path} as {str(said)[:80]}, and the ledger gives {str(due)[:80]}"
    if odd := [key for key in due | said if key not in due or key not in said]:
        return f"{path}/{str(odd[0])[:80]} is {'missing' if odd[0] in due else 'not in the ledger'}"
    return next(filter(None, (_json_difference(said[key], due[key], f"{path}/{key}") for key in due)), None)


def _html(text: str, meta: re.Match[str]) -> Claim:
    from ledger.payout.formats import html

    def difference(report: Report) -> str | None:
        member = dict(enumerate(report.payees, 1)).get(int(meta[5]))
        same = html.render(report, member).decode().strip() == text.strip()
        return None if same else "the page was edited, or a browser saved it in its own way"

    return Claim(meta[1], meta[2], meta[3], meta[4], difference)


def _csv(text: str) -> Claim:
    """Any of the usual separators, if it is the one that makes a row the header."""
    for separator in ",;\t|":
        table = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        if any(map(_is_header, table)):
            break
    return _table(table, csv_format.as_text)


def _workbook(path: Path) -> Claim:
    from openpyxl import load_workbook

    from ledger.payout.formats.xlsx import sheets

    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_REPORT_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_REPORT_BYTES // 2**20} MiB")
    with path.open("rb") as file:
        found = {}
        for sheet in load_workbook(file, read_only=True):
            sheet.reset_dimensions()  # a sheet's stated size may hide rows
            filled = (row for row in sheet.values if any(cell is not None for cell in row))
            found[sheet.title] = [["" if cell is None else str(cell) for cell in row] for row in filled]
    if "Payments" not in found:
        raise ValueError("it has no sheet named Payments")
    payments = _table(found.pop("Payments"), str)

    def difference(report: Report) -> str | None:
        due = {
            title: [list(row) for row in content]
            for title, content in sheets(report).items()
            if title != "Payments"
        }
        changed = (
            f"the sheet {title} differs" for title in due | found if due.get(title) != found.get(title)
        )
        return payments.difference(report) or next(changed, None)

    return Claim(payments.status, payments.level, payments.ledger, payments.checkpoint, difference)


def _is_header(row: Sequence[str]) -> bool:
    return {"reference", "checkpoint"} <= set(map(_column, row))


def _column(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _table(table: list[list[str]], as_text: Callable[[Cell], str]) -> Claim:
    """Rows and columns may be in any order, under a title, and with columns of the user's own."""
    start = next((index for index, row in enumerate(table) if _is_header(row)), None)
    if start is None:
        raise ValueError(f"no row is the header {', '.join(COLUMNS)}")
    header = list(map(_column, table[start]))
    if unclear := [name for name in COLUMNS if header.count(name) != 1]:
        raise ValueError(f"the column {unclear[0]} is missing or repeated")
    if any("FL-" in cell.upper() for row in table[:start] for cell in row):
        raise ValueError("a payment stands above the header")
    found = [
        (number, {name: _CASES.get(name, str)(cell.strip()) for name, cell in zip(header, row, strict=False)})
        for number, row in enumerate(table[start + 1 :], start + 2)
        if any(map(str.strip, row))
    ]
    if not found:
        raise ValueError("it has no rows")

    def difference(report: Report) -> str | None:
        due = {str(row[COLUMNS.index("reference")]): row for row in rows(report)}
        seen = Counter[str]()
        for number, cells in found:
            seen[reference := cells.get("reference", "")] += 1
            if reference not in due:
                return f"row {number} has no payment reference of this ledger; take out totals and notes too"
            if seen[reference] > 1:
                return f"row {number} repeats a payment"
            for name, value in zip(COLUMNS, due[reference], strict=True):
                if not _same(said := cells.get(name, ""), value, as_text):
                    return f"row {number} gives {name} as {said[:80]!r}, and the ledger gives {value}"
        return next(
            (
                f"the line {missing or 'of unallocated money'} is missing"
                for missing in due
                if not seen[missing]
            ),
            None,
        )

    first = next((cells for _, cells in found if cells.get("checkpoint")), {})
    status, level, ledger, checkpoint = (first.get(key, "") for key in _HEADING)
    return Claim(status, level, ledger, checkpoint, difference)


def _same(said: str, value: Cell, as_text: Callable[[Cell], str]) -> bool:
    """A number may be written in any locale's way, as a percentage, and with more or fewer trailing zeros."""
    if isinstance(value, str):
        return said in (value, as_text(value))
    digits, scale = (said[:-1].rstrip(), 100) if said.endswith("%") else (said, 1)
    # 12.500 is twelve and a half only in a column that has three decimal places, as a bank would read it.
    decimal = len(str(value).partition(".")[2]) >= 3 and _PLAIN.fullmatch(digits)
    if not decimal and (grouped := _GROUPED.fullmatch(digits)):
        digits = digits.replace(grouped[1], "")
    return bool(_PLAIN.fullmatch(digits)) and Decimal(digits.replace(",", ".")) == value * scale
