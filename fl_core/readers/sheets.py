"""A CSV, TSV or Parquet file as named columns of text."""

import csv
import difflib
import io
import itertools
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import pandas as pd

from fl_core.errors import InputError
from fl_core.preprocessing import MAX_NAMES
from fl_core.readers.columns import Column, key

_SEPARATORS = ",\t;|"
_HEAD_ROWS, _HEAD_CHARACTERS = 50, 2**20
_TOTALS = ("total", "totals", "total:", "grand total", "sum")


def heading_key(name: str) -> str:
    return key(name.replace("_", " "))


class Sheet:
    """Rows are numbered as a spreadsheet shows them. Empty rows and unnamed columns are left out."""

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        """The header is the row that has most of the `expected` names."""
        self.path, self._separator = path, ","
        try:
            if path.suffix.lower() in (".parquet", ".pq"):
                header, cells = _read_parquet(path)
            else:
                self._separator, above = _find_header(path, set(map(heading_key, expected)))
                header, cells = _read_separated(path, self._separator, above)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
        except (ValueError, csv.Error) as error:
            raise InputError(f"cannot read the table {path}: {str(error).strip()}") from error
        if len(header) > MAX_NAMES:
            raise InputError(f"{path} has {len(header)} columns, and the limit is {MAX_NAMES}")
        cells = cells.fillna("").apply(lambda column: column.str.strip())
        cells = cells[(cells != "").any(axis=1) & (cells != header).any(axis=1)] if len(cells) else cells
        if cells.empty:
            raise InputError(f"{path} has no rows under its header")
        first = cells.iloc[:, 0].str.lower()
        if first.iloc[-1] in _TOTALS and (first == first.iloc[-1]).sum() == 1:
            raise InputError(f"{path}, row {cells.index[-1]} is a row of totals, not a sample; delete it")
        self.rows: list[int] = cells.index.tolist()
        self.columns = [self._column(name, cells.iloc[:, at]) for at, name in enumerate(header) if name]
        self._by_key: dict[str, list[Column]] = {}
        for column in self.columns:
            self._by_key.setdefault(heading_key(column.name), []).append(column)

    def __contains__(self, name: str) -> bool:
        return heading_key(name) in self._by_key

    def __getitem__(self, name: str) -> Column:
        found = self._by_key.get(heading_key(name), [])
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}")
        if not found:
            close = difflib.get_close_matches(heading_key(name), self._by_key, 1)
            hint = f"is it {self._by_key[close[0]][0].name!r}?" if close else f"it has {self.listing}"
            raise InputError(f"{self.path} has no column {name!r}; {hint}")
        return found[0]

    @property
    def listing(self) -> str:
        return ", ".join(repr(column.name[:40]) for column in self.columns[:30])

    def _column(self, name: str, cells: pd.Series) -> Column:
        return Column(name, cells, lambda row: f"{self.path}, row {row}, column {name!r}", lambda: self._mark)

    @cached_property
    def _mark(self) -> str | None:
        """Where commas separate the cells, a point is a decimal point unless some column says otherwise."""
        marks = {column.mark for column in self.columns} - {None}
        if not marks and self._separator == ",":
            commas = any((column.numeric & column.matching(".*,.*")).any() for column in self.columns)
            return None if commas else "."
        return marks.pop() if len(marks) == 1 else None


def _find_header(path: Path, expected: set[str]) -> tuple[str, int]:
    """The separator, and the number of rows above the header."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    best, found = (0, 0), (",", 0)
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            for above, row in enumerate(itertools.islice(rows, _HEAD_ROWS)):
                if (fit := (len(expected.intersection(map(heading_key, row))), len(row))) > best:
                    best, found = fit, (separator, above)
        except csv.Error:  # under the wrong separator, a stray quotation mark makes one endless cell
            continue
    return found


def _read_separated(path: Path, separator: str, above: int) -> tuple[list[str], pd.DataFrame]:
    cells = pd.read_csv(
        path,
        sep=separator,
        header=None,
        skiprows=above,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        encoding="utf-8-sig",
    )
    cells.index += above + 1
    return [name.strip() for name in cells.iloc[0]], cells.iloc[1:]


def _read_parquet(path: Path) -> tuple[list[str], pd.DataFrame]:
    cells = pd.read_parquet(path).reset_index(drop=True)
    cells.index += 1
    return [str(name).strip() for name in cells.columns], cells.astype(str).where(cells.notna(), "")
