"""A column of cells as people write them, read as names or as numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fl_core.errors import InputError, Misfit
from fl_core.exact import Bools, Floats
from fl_core.readers.names import key
from fl_core.scales import MAX_NUMBER

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", "-", "–", "—", ".")


def _number(point: str, group: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+"
    return rf"[+-]?(?:(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][+-]?[0-9]+)?(?: ?%)?"


#: How a number is written with each decimal mark.
_NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
#: Nothing, or a number that is far below the limit.
_PLAIN = r"(?:-?[0-9]{1,15}(?:\.[0-9]+)?(?:[eE]-[0-9]{1,2})?)?"


@dataclass(frozen=True)
class Column:
    name: str
    #: Text without space at either end. The index says where each cell is.
    cells: pd.Series
    #: From that index to words for a message.
    place: Callable[[Any], str]
    #: The decimal mark that the rest of the file shows, if it shows one.
    file_mark: Callable[[], str | None] = lambda: "."
    #: Whether the file stores fractions here as numbers, so that their point is surely decimal.
    stored: bool = False

    def refuse(self, wrong: Bools, reason: str, option: str = "") -> None:
        if wrong.any():
            first, others = int(wrong.argmax()), int(wrong.sum()) - 1
            cell = self.cells.iloc[first][:80]
            more = f" ({others} more like it)" if others else ""
            fault = f"{self.place(self.cells.index[first])}: {cell!r} {reason}{more}"
            raise Misfit(fault, option) if option else InputError(fault)

    @cached_property
    def keys(self) -> pd.Series:
        return self.cells.map({cell: key(cell) for cell in self.cells.unique()})

    @cached_property
    def missing(self) -> Bools:
        return np.asarray(self.cells.str.lower().isin(MISSING), bool)

    def matching(self, pattern: str) -> Bools:
        return np.asarray(self.cells.str.fullmatch(pattern), bool)

    @property
    def numeric(self) -> Bools:
        return self._fits["."] | self._fits[","]

    @property
    def mostly_numeric(self) -> bool:
        return bool(2 * np.count_nonzero(self.numeric) > np.count_nonzero(~self.missing))

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark that more cells need, if either is needed."""
        if self.stored:
            return "."
        point, comma = (int(self._fits[mark].sum()) for mark in ".,")
        return None if point == comma else "." if point > comma else ","

    @cached_property
    def numbers(self) -> Floats:
        """NaN where a cell is missing."""
        if self._is_plain and (self.mark == "." or not self.cells.str.contains(".", regex=False).any()):
            parsed = self.cells.replace("", None).astype("float64[pyarrow]")
            return np.array(parsed.to_numpy(float, na_value=np.nan), np.float64)
        present = ~self.missing & ~self.matching("[Nn]one|NONE")
        self.refuse(present & ~self.numeric, "is not a number")
        mark = self.mark
        if mark is None and (marked := present & self.matching(".*[.,].*")).any():
            mark = self.file_mark()
            if mark is None:
                self.refuse(
                    marked,
                    "may have a decimal mark or a thousands separator; save the file with commas between "
                    "the cells, decimal points, and no thousands separators",
                )
        mark = mark or "."
        self.refuse(
            present & ~self._fits[mark], f"does not have the decimal mark {mark!r} of the other cells"
        )
        digits = self._bare[present].str.replace(f"[^0-9eE{mark}+-]", "", regex=True).str.replace(",", ".")
        values = np.full(len(present), np.nan)
        values[present] = digits.to_numpy(object).astype(np.float64)
        values[self.matching(".*%")] /= 100
        self.refuse(np.abs(values) > MAX_NUMBER, f"is beyond the limit of {MAX_NUMBER:g}")
        return values

    @cached_property
    def _is_plain(self) -> bool:
        """Most columns of numbers are as a program wrote them, and need no cleaning."""
        return bool(self.matching(_PLAIN).all())

    @cached_property
    def _bare(self) -> pd.Series:
        """Without currency signs, and with a spreadsheet's spaces and minus signs made plain."""
        cells = self.cells
        if self._is_plain:
            return cells
        for pattern, plain in (
            ("[\u00a0\u202f\u2009’]", " "),
            ("^'| ?[$€£¥] ?", ""),
            ("−", "-"),
            (r"^\((.*)\)$", r"-\1"),
        ):
            cells = cells.str.replace(pattern, plain, regex=True)
        return cells

    @cached_property
    def _fits(self) -> dict[str, Bools]:
        return {mark: np.asarray(self._bare.str.fullmatch(form), bool) for mark, form in _NUMBER.items()}
