"""A table of samples as named columns of text."""

import difflib
import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fl_core.errors import InputError
from fl_core.readers.columns import Column
from fl_core.readers.decoding import read_text, suffix_of
from fl_core.readers.grids import Grid, Row, filled_width, read_json_lines, read_separated
from fl_core.readers.names import heading_key, key
from fl_core.schema import MAX_NAMES

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_SEPARATED, _JSON_LINES = (".csv", ".tsv", ".tab", ".txt"), (".jsonl", ".ndjson")
#: After a column's name, its owner's word that it means what the validation file's does.
AS_IS = " (as is)"
_TOTALS = ("total", "totals", "total:", "grand total", "sum")
_CELLS_AT_ONCE = 2**18
#: With fewer rows, a short last cell is no sign of anything.
_MANY_ROWS = 20


class Sheet:
    """Rows are numbered as a spreadsheet shows them. Empty rows and unnamed columns are left out."""

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        """The header is the row that has most of the `expected` names."""
        self.path = path
        try:
            if path.suffix.lower() in PARQUET and not path.is_dir():
                grid, cells = _read_parquet(path)
            else:
                with _open(path, [*expected, *(name + AS_IS for name in expected)]) as grid:
                    cells = _cells(path, grid)
        except ValueError as error:
            raise InputError(f"cannot read the table {path}: {str(error).strip()}") from error
        header, self._separator = [name.strip() for name in grid.header], grid.separator
        cells = cells.fillna("").apply(lambda column: column.str.strip())
        cells = cells[(cells != "").any(axis=1) & (cells != header).any(axis=1)] if len(cells) else cells
        if cells.empty:
            raise InputError(f"{path} has no rows under its header")
        first = cells.iloc[:, 0].str.lower()
        if first.iloc[-1] in _TOTALS and (first == first.iloc[-1]).sum() == 1:
            raise InputError(f"{path}, row {cells.index[-1]} is a row of totals; delete it")
        self.rows: list[int] = cells.index.tolist()
        self.columns = [
            self._column(name, cells.iloc[:, at], at in grid.stored) for at, name in enumerate(header) if name
        ]
        self._by_key: dict[str, list[Column]] = {}
        for column in self.columns:
            self._by_key.setdefault(heading_key(column.name), []).append(column)
        self._unended = None if grid.ended or not header[-1] else self.columns[-1]

    def __contains__(self, name: str) -> bool:
        return heading_key(name) in self._by_key

    def __getitem__(self, name: str) -> Column:
        found = self._by_key.get(heading_key(name)) or self._by_key.get(heading_key(name + AS_IS), [])
        if len(found) > 1:
            raise self.fault(f"{self.path} has {len(found)} columns named {name!r}")
        if not found:
            close = difflib.get_close_matches(heading_key(name), self._by_key, 1)
            hint = f"is it {self._by_key[close[0]][0].name!r}?" if close else f"its header is {self.listing}"
            raise self.fault(f"{self.path} has no column {name!r}; {hint}")
        if found[0] is self._unended:
            _refuse_a_cut_cell(found[0])
        return found[0]

    @property
    def listing(self) -> str:
        return ", ".join(repr(column.name[:40]) for column in self.columns[:30])

    def require_header(self) -> None:
        """Numbers that count up, such as years or a data frame's 0, 1, 2, are names."""
        names = self._names
        numbers = pd.to_numeric(names.cells[names.numeric], errors="coerce").to_numpy(float)
        rising = len(numbers) > 2 and (np.diff(numbers) > 0).all()
        consecutive = len(numbers) > 1 and (np.diff(np.sort(numbers)) == 1).all()
        if not (rising or consecutive) and all(self._names_like_cells()):
            raise self._no_header()

    def fault(self, message: str) -> InputError:
        """The error for a name that is not found once. A header that looks like a sample is the cause."""
        if 2 * sum(self._names_like_cells()) >= len(self.columns):
            return InputError(f"{self._no_header()}. Otherwise: {message}")
        return InputError(message)

    def _no_header(self) -> InputError:
        return InputError(
            f"{self.path} seems to have no header: its top row looks like a sample; "
            "add a first row that names the columns"
        )

    @property
    def _names(self) -> Column:
        return Column("", pd.Series([column.name for column in self.columns], dtype=str), str)

    def _names_like_cells(self) -> Iterator[bool]:
        for column, number in zip(self.columns, self._names.numeric, strict=True):
            prose = len(column.name.split()) > 3 and column.cells.str.count(" ").median() >= 3
            yield bool(prose or (number and column.mostly_numeric) or (column.keys == key(column.name)).any())

    def _column(self, name: str, cells: pd.Series, stored: bool) -> Column:
        return Column(
            name, cells, lambda row: f"{self.path}, row {row}, column {name!r}", lambda: self._mark, stored
        )

    @cached_property
    def _mark(self) -> str | None:
        """Unless some other sign separates the cells, a point is decimal if no column says otherwise."""
        marks = {column.mark for column in self.columns} - {None}
        if not marks and self._separator in (",", None):
            commas = any((column.numeric & column.matching(".*,.*")).any() for column in self.columns)
            return None if commas else "."
        return marks.pop() if len(marks) == 1 else None


@contextmanager
def _open(path: Path, expected: Collection[str]) -> Iterator[Grid]:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and this run reads a table")
    if suffix_of(path) in _SEPARATED:
        yield read_separated(path, read_text(path), expected)
    elif suffix_of(path) in _JSON_LINES:
        yield read_json_lines(path, read_text(path))
    elif path.suffix.lower() in WORKBOOKS:
        from fl_core.readers.workbooks import open_workbook

        with open_workbook(path, expected) as grids:
            yield _table_among(path, {title: grid for title, grid in grids.items() if not grid.hidden})
    else:
        raise InputError(f"{path} is not a table: save it as .csv, .tsv, .xlsx, .jsonl or .parquet")


def _table_among(path: Path, grids: dict[str, Grid]) -> Grid:
    """One name may also stand in a sheet of notes. Several, or a header as wide, make a second table."""
    if not grids:
        raise InputError(f"{path} has no visible sheet")
    best = max(grids.values(), key=lambda grid: grid.fit)
    names = best.fit[0]
    rivals = [title for title, grid in grids.items() if grid.fit == best.fit or 1 < grid.fit[0] == names]
    if names and len(rivals) > 1:
        raise InputError(
            f"{path} has the table in both {rivals[0]!r} and {rivals[1]!r}; join the sheets, or hide one"
        )
    return best


def _cells(path: Path, grid: Grid) -> pd.DataFrame:
    """The rows are packed a few at a time, since a Python string for each cell takes ten times the memory."""
    if not (width := len(grid.header)):
        raise InputError(f"cannot read the table {path}: it is empty")
    _limit_columns(path, width)
    rows, parts = _whole_rows(path, grid), []
    while some := dict(itertools.islice(rows, max(_CELLS_AT_ONCE // width, 256))):
        parts.append(pd.DataFrame(np.array(list(some.values()), object), list(some), dtype=str))
    return pd.concat(parts) if parts else pd.DataFrame()


def _whole_rows(path: Path, grid: Grid) -> Iterator[tuple[int, Row]]:
    """Each as wide as the header. In separated text, a row of an odd width has slipped or is cut off."""
    width, named = len(grid.header), filled_width(grid.header)
    counts, first_of, last = Counter[int](), dict[int, int](), (0, named)
    for number, row in grid.body:
        if not "".join(row).strip():
            continue
        if grid.separator and len(row) > width and filled_width(row) > width:
            raise _too_wide(path, number, len(row), width)
        counts[len(row)] += 1
        first_of.setdefault(len(row), number)
        last = number, len(row)
        yield number, row if len(row) == width else row[:width] + [""] * (width - len(row))
    if not grid.separator or not counts:
        return
    number, cells = last
    alone = cells == min(counts) and counts[cells] == 1  # some programs leave out every row's empty end
    if cells < named and alone and (len(counts) > 1 or not grid.ended):
        raise InputError(
            f"{path}, row {number} has {cells} of the header's {named} cells, so the file seems cut off; "
            "copy the file again, or complete or delete the row"
        )
    usual = max(width, min(counts, key=lambda cells: (-counts[cells], cells)))  # with a trailing separator
    if wide := [(number, cells) for cells, number in first_of.items() if cells > usual]:
        raise _too_wide(path, *min(wide), width)


def _too_wide(path: Path, number: int, cells: int, width: int) -> InputError:
    return InputError(
        f"{path}, row {number} has {cells} cells, and the header has {width}; "
        "put a cell that holds the separator in quotation marks"
    )


def _refuse_a_cut_cell(column: Column) -> None:
    """`column` ends a file that has no last line end."""
    lengths = column.cells.str.len().to_numpy()
    if len(lengths) > _MANY_ROWS and lengths[-1] + 1 < lengths[:-1].min():
        column.refuse(
            np.arange(len(lengths)) == len(lengths) - 1,
            "is shorter than any other cell, so the file seems cut off; if it is whole, add a last line end",
        )


def _read_parquet(path: Path) -> tuple[Grid, pd.DataFrame]:
    """Parquet names its own columns, so there is no header to find and no row to split."""
    cells = pd.read_parquet(path).reset_index(drop=True)
    _limit_columns(path, len(cells.columns))
    cells.index += 1
    grid = Grid([list(map(str, cells.columns))], ())
    grid.stored = {
        at for at, (_, part) in enumerate(cells.items()) if part.dtype.kind == "f" and (part % 1).any()
    }
    return grid, cells.astype(str).where(cells.notna(), "")


def _limit_columns(path: Path, count: int) -> None:
    if count > MAX_NAMES:
        raise InputError(f"{path} has {count} columns, and the limit is {MAX_NAMES}")
