"""The table reader: a file as rows of text, and the header among them. `workbooks` adds XLSX.

Training, prediction and the check of a report all read through it. It loads neither pandas nor torch.
"""

import csv
import itertools
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from fl_core.errors import InputError
from fl_core.readers.decoding import lines_of
from fl_core.readers.names import heading_key
from fl_core.schema import MAX_NAMES

Row = list[str]

_HEAD_ROWS = 50
_SEPARATORS = ",\t;|"
_HEAD_CHARACTERS = 2**20


class Grid:
    """Rows, which can be read once. The header is the one near the top with most of the `expected` names."""

    def __init__(self, rows: Iterable[Row], expected: Collection[str]) -> None:
        rest, keys = iter(rows), set(map(heading_key, expected))
        head = list(itertools.islice(rest, _HEAD_ROWS))
        #: How many of the expected names the header has, and how many cells.
        self.fit, at = (0, 0), 0
        for index, row in enumerate(head):
            matches = len(keys.intersection(map(heading_key, row)))
            if (matches, filled_width(row)) > self.fit:
                self.fit, at = (matches, len(row)), index
        self.above, self.header = head[:at], head[at] if head else []
        #: The rows under the header, numbered as a spreadsheet shows them.
        self.body = enumerate(itertools.chain(head[at + 1 :], rest), at + 2)
        #: Of separated text: the separator, and whether the last line has a line end.
        self.separator: str | None = None
        self.ended = True
        #: The columns in which the file stores a fraction as a number, whose text has a decimal point.
        self.stored: set[int] = set()
        self.hidden = False

    def rows(self) -> Iterator[Row]:
        return itertools.chain(self.above, [self.header], (row for _, row in self.body))


def filled_width(row: Row) -> int:
    """Up to the last cell that is not empty."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def read_separated(path: Path, text: str, expected: Collection[str]) -> Grid:
    """The separator is the one that gives the best header."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 2, 2**31 - 1)))

    def fit(separator: str) -> tuple[int, int]:
        return Grid(_split(lines_of(text[:_HEAD_CHARACTERS]), separator), expected).fit

    separator = max(_SEPARATORS, key=fit)
    grid = Grid(_closed_rows(path, lines_of(text), separator), expected)
    grid.separator, grid.ended = separator, text.endswith(("\n", "\r"))
    return grid


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _closed_rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """No text has a NUL. One that is put last comes back as a row of its own, unless a quotation is open."""
    for number, row in enumerate(_split(itertools.chain(lines, ["\0"]), separator), 1):
        if not row or not row[-1].endswith("\0"):
            yield row
        elif row != ["\0"]:
            raise InputError(f"{path}, row {number}: a quotation mark is never closed; is the file cut off?")


def read_json_lines(path: Path, text: str) -> Grid:
    """The keys are the header, and each row has its line's number."""
    places: dict[str, int] = {}
    for record in _records(path, text):
        for name in record:
            places.setdefault(name, len(places))
        if len(places) > MAX_NAMES:
            raise InputError(f"{path} has more keys than the limit of {MAX_NAMES}")
    grid = Grid([list(places)], ())
    rows = (as_text(map(record.get, places), grid.stored) for record in _records(path, text))
    grid.body = enumerate(rows, 1)
    return grid


def _records(path: Path, text: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines_of(text), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number} is not one whole JSON object, as JSON Lines must have")
        yield record


def as_text(values: Iterable[object], stored: set[int]) -> Row:
    """Notes in `stored` where the values are fractions."""
    row = []
    for at, value in enumerate(values):
        if isinstance(value, float) and value % 1:
            stored.add(at)
        row.append("" if value is None else str(value))
    return row
