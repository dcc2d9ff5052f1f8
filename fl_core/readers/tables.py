"""A table's columns as features."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.exact import Floats
from fl_core.inputs import MAX_NAME_LENGTH, Categories, Numbers, Table, Words
from fl_core.readers.columns import Column
from fl_core.readers.likeness import lacks_a_scale
from fl_core.readers.options import Reading
from fl_core.readers.sheets import Sheet
from fl_core.readers.text import describe_texts
from fl_core.scales import Scale

_MOST_CATEGORIES = 1000
_ID = re.compile(r"(?i:(^|[ _.-])(id|index|key|no|nr)\.?$)|[a-z](Id|ID)$")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(?:[0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,4}}|[0-9]{{1,2}}[- ]{_MONTH}[- ][0-9]{{2,4}}"
    rf"|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})(?:[T ].*)?"
)
_PROSE = r"(?s)\S+(?:\s+\S+){3}.*"


def describe_table(sheet: Sheet, labels: Sequence[Column], reading: Reading) -> Table | Words:
    """Dates, ids and names that do not recur are left out. A lone column of prose is the input."""
    predicted = {label.name for label in labels}
    if reading.text:
        if (name := sheet[reading.text].name) in predicted:
            raise InputError(f"the column {name!r} cannot be both the text and the label")
        return describe_texts(sheet[reading.text], reading)
    unwanted = {*predicted, *(sheet[name].name for name in reading.ignore)}
    codes = {sheet[name].name for name in reading.categorical}
    if misused := predicted & (codes | {sheet[name].name for name in reading.ignore}):
        raise InputError(
            f"--ignore and --categorical do not apply to the label, {min(misused)!r}; see --task"
        )
    if both := codes & unwanted:
        raise InputError(f"--categorical does not apply to {min(both)!r}, which --ignore leaves out")
    offered = [sheet[column.name] for column in sheet.columns if column.name not in unwanted]
    prose = [column for column in offered if column.name not in codes and _is_prose(column)]
    skipped = {column.name for column in prose}
    described = (
        _describe(column, column.name in codes, reading) for column in offered if column.name not in skipped
    )
    if columns := tuple(filter(None, described)):
        return Table(columns=columns)
    if len(prose) == 1:
        return describe_texts(prose[0], reading)
    raise InputError(
        f"{sheet.path} has no column of numbers, or of categories that occur {reading.min_count} times, "
        "beside the label; for free text, name the column with --text"
    )


def encode_table(table: Table, sheet: Sheet) -> NDArray[np.float32]:
    x, at = np.zeros((len(sheet.rows), *table.shape), np.float32), 0
    for spec in table.columns:
        column = sheet[spec.name]
        if isinstance(spec, Numbers):
            values = spec.scale.apply(column.numbers)
            column.refuse(np.abs(values) > 2**100, "is out of all proportion to the validation file's values")
            x[:, at] = 0 if lacks_a_scale(table, spec, values) else np.nan_to_num(values)
            if spec.gaps:
                x[:, at + 1] = np.isnan(values)
        else:
            rows = np.flatnonzero(~column.missing)
            x[rows, at + _category_numbers(spec, column)[rows]] = 1
        at += spec.width
    return x


def _category_numbers(spec: Categories, column: Column) -> NDArray[np.intp]:
    found: NDArray[np.intp] = pd.Index(spec.categories).get_indexer(column.keys)
    return np.where(found < 0, len(spec.categories), found)


def reject_blank_rows(table: Table, sheet: Sheet) -> None:
    columns = [sheet[spec.name] for spec in table.columns]
    blank = np.all([column.missing for column in columns], axis=0)
    columns[0].refuse(blank, "is missing, and so is every other input of that row; delete the row")


def _is_id(name: str, values: Floats) -> bool:
    """Whole numbers that never recur, under a name such as `patient_id`."""
    return bool(_ID.search(name)) and not (values % 1).any() and len(np.unique(values)) == len(values)


def _is_prose(column: Column) -> bool:
    texts = column.cells[column.matching(_PROSE)]
    return bool(2 * texts.nunique() > np.count_nonzero(~column.missing))


def _describe(column: Column, coded: bool, reading: Reading) -> Numbers | Categories | None:
    present = ~column.missing
    if not coded:
        if 2 * np.count_nonzero(column.matching(_DATE) & ~column.numeric) >= present.sum():
            return None
        if column.mostly_numeric:
            try:
                values = column.numbers
            except InputError as error:
                raise InputError(f"{error}; if the column holds codes, name it with --categorical") from error
            gaps = np.isnan(values)
            if _is_id(column.name, values):
                return None
            return Numbers(name=column.name, scale=Scale.of(values[~gaps]), gaps=bool(gaps.any()))
    counts = column.keys[present].value_counts().items()
    common = sorted(
        (-count, name)
        for name, count in counts
        if count >= reading.min_count and len(name) <= MAX_NAME_LENGTH
    )
    names = tuple(sorted(name for _, name in common[:_MOST_CATEGORIES]))
    return Categories(name=column.name, categories=names) if names else None
