"""A CSV report or a workbook, also after a spreadsheet has saved it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from fl_core.readers.grids import Grid, Row
from fl_core.readers.names import heading_key
from ledger.payout.edition import EDITION_PATTERN, edition
from ledger.payout.reconcile import first_release
from ledger.payout.reconcile.first_release import Passage
from ledger.payout.reconcile.report_file import HEADING, MAX_REPORT_BYTES, ReportFile, read_times
from ledger.payout.reconcile.words import words_differ
from ledger.payout.report import Choice, Report
from ledger.payout.rows import COLUMNS, Cell, rows

_PROSE_SHEETS = ("Statements", "About")
#: The columns that hold one of a few words, and the letter case in which a report writes each.
_CASES = {"currency": str.upper, "status": str.upper} | dict.fromkeys(("kind", "level", "clients"), str.lower)
_PLAIN = re.compile(r"[0-9]{1,30}([.,][0-9]{1,30})?([eE]-[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’ \xa0\u202f])[0-9]{3}(\1[0-9]{3}){0,5}((?!\1)[.,][0-9]{1,30})?")
_DATE = r"\d\d?\.\d\d?\.\d{4}"
_AMOUNT = r"([A-Z]{3})?\W{0,3}\d[\d.,'’\s]{0,60}([eE][+-]?\d+)?\W{0,3}([A-Z]{3})?"
#: A formula, a payment's reference, or a number with or without a currency.
_PAYABLE = re.compile(rf"^=|(?i:\bFL-[0-9A-F]{{4}})|^(?!{_DATE}$){_AMOUNT}$")


def read_workbook(path: Path) -> ReportFile:
    from fl_core.readers.workbooks import open_workbook
    from ledger.payout.formats.xlsx import EDITION, OBJECTORS, WITNESSED, sheets

    # A formula's saved value need not be what a spreadsheet will work out.
    with open_workbook(path, COLUMNS, MAX_REPORT_BYTES, formulas=True) as grids:
        if "Payments" not in grids:
            raise ValueError("it has no sheet named Payments")
        payments = read_table(grids.pop("Payments"), str)
        found = {title: [row for row in grid.rows() if row] for title, grid in grids.items()}

    about = {row[0]: row[-1] for row in found.get("About", [])}
    named = about[EDITION] if re.fullmatch(EDITION_PATTERN, about.get(EDITION, "")) else None
    said = _prose(found).replace(f"{EDITION}\t{named}", f"{EDITION}\t{edition()}") if named else _prose(found)
    added = [title for title in found if title not in _PROSE_SHEETS]

    def difference(report: Report) -> str | None:
        if wrong := payments.difference(report) or next(
            filter(None, (_payment_in(title, found[title]) for title in added)), None
        ):
            return wrong
        if not named and first_release.could_read(report):
            return first_release.sheets_differ(_passages(found), report)
        return words_differ(said, _prose(sheets(report))) if named in (None, edition()) else None

    return replace(
        payments,
        difference=difference,
        is_reworded=lambda report: said != _prose(sheets(report)),
        edition=named,
        objectors=frozenset(map(int, about.get(OBJECTORS, "").split())),
        times=read_times((label.split()[1], about[label]) for label in about if label.endswith(WITNESSED)),
        extras=tuple(f"the added sheet {title[:40]}" for title in added),
    )


def _prose(sheets: Mapping[str, Sequence[Sequence[Cell]]]) -> str:
    return "\n".join("\t".join(map(str, row)) for title in _PROSE_SHEETS for row in sheets.get(title, ()))


def _passages(sheets: dict[str, list[Row]]) -> list[Passage]:
    """Of release 0.1.0, where a member's statement starts with what it is owed."""
    statements = sheets.get("Statements", [])
    return [
        *(Passage(None, " ".join(row)) for row in [*statements[:1], *sheets.get("About", [])]),
        *(Passage(row[0], " ".join(row[1:]), row[0] != above[0]) for above, row in pairwise(statements)),
    ]


def _payment_in(title: str, sheet: list[Row]) -> str | None:
    """A sheet of the user's own may hold words and dates, but nothing that a bank could pay."""
    for cell in (cell.strip() for row in sheet for cell in row):
        if _PAYABLE.search(cell):
            return (
                f"the added sheet {title[:40]} has {cell[:80]!r}, which could be paid; "
                "keep numbers, formulas and payment references in another file"
            )
    return None


def read_table(grid: Grid, as_text: Callable[[Cell], str]) -> ReportFile:
    """Rows and columns may be in any order, under a title, and with columns of the user's own."""
    header = [heading_key(name).replace(" ", "_") for name in grid.header]
    if not {"reference", "checkpoint"} <= set(header):
        raise ValueError(f"no row is the header {', '.join(COLUMNS)}")
    columns = COLUMNS if "pending" in header else COLUMNS[:-1]
    if unclear := [name for name in columns if header.count(name) != 1]:
        raise ValueError(f"the column {unclear[0]} is missing or repeated")
    if any("FL-" in cell.upper() for row in grid.above for cell in row):
        raise ValueError("a payment stands above the header")
    found = [
        (number, {name: _CASES.get(name, str)(cell.strip()) for name, cell in zip(header, row, strict=False)})
        for number, row in grid.body
        if any(map(str.strip, row))
    ]
    if not found:
        raise ValueError("it has no rows")

    def difference(report: Report) -> str | None:
        if columns != COLUMNS and not first_release.could_read(report):
            return "the column pending is missing"
        due = rows(report) if columns == COLUMNS else first_release.table_rows(report)
        unseen = dict(enumerate(dict(zip(columns, row, strict=False)) for row in due))
        places = {
            (name, str(row["period"])): at
            for at, row in unseen.items()
            for name in (row["id"], as_text(row["id"]))
        }
        for number, cells in found:
            if (at := places.get((cells.get("id", ""), _period(cells)))) is None:
                return f"row {number} is no payment of this ledger; take out totals and notes too"
            if at not in unseen:
                return f"row {number} repeats a payment"
            for name, value in unseen.pop(at).items():
                if not _same(said := cells.get(name, ""), value, as_text):
                    return f"row {number} gives {name} as {said[:80]!r}, and the ledger gives {value}"
        for row in unseen.values():
            what = f"{row['id']} for period {row['period']}" if row["id"] else "unallocated money"
            return f"the row of {what} is missing"
        return None

    first = next((cells for _, cells in found if cells.get("checkpoint")), {})
    status, level, ledger, checkpoint = (first.get(key, "") for key in HEADING)
    return ReportFile(status, level, ledger, checkpoint, _chosen([cells for _, cells in found]), difference)


def _period(cells: dict[str, str]) -> str:
    return re.sub("[.,]0*$", "", cells.get("period", ""))


def _chosen(found: list[dict[str, str]]) -> Choice:
    """The `--period` that gives rows like these."""
    kinds, periods = {cells.get("kind") for cells in found}, set(map(_period, found))
    if "overview" in kinds:
        return None
    return int(only) if len(periods) == 1 and re.fullmatch("[0-9]{1,7}", only := periods.pop()) else "all"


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
