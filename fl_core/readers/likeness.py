"""Does a file's column mean what the validation file's does? Only the spec is needed to tell.

One that does not would quietly lose its owner's share, or spoil predictions.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.exact import Bools, Floats
from fl_core.inputs import Arrays, Categories, Numbers, Table
from fl_core.preprocessing import DataSpec
from fl_core.readers.arrays import has_array
from fl_core.readers.columns import Column
from fl_core.readers.names import heading_key, listing
from fl_core.readers.sheets import AS_IS, Sheet
from fl_core.samples import TARGET_UNIT
from fl_core.scales import Scale

#: Fewer values than this say nothing of their column: each may just be unusual.
_ENOUGH = 10
#: In standard deviations of the validation file's column.
_FAR, _WITHIN_REACH = 10, 4
#: Under the first factor a column is taken for another population's, and over the second for other units.
_LEAST_FACTOR, _SURE_FACTOR = 1.9, 8
#: Between them: pounds, inches, feet, calories and millimetres of mercury against their metric units.
_USUAL_FACTORS = 2.205, 2.54, 3.281, 4.184, 7.501
_IGNORE = "a new run can leave the column out with --ignore"
_SYNONYMS = (
    {"true", "t", "yes", "y", "1"},
    {"false", "f", "no", "n", "0"},
    {"male", "m", "man"},
    {"female", "f", "woman"},
)
#: What a column that is all zero gets, and also one that was standardised beforehand.
_UNSCALED = Scale(mean="0", spread="1")


def check_training(spec: DataSpec, sheet: Sheet) -> None:
    amounts = [(sheet[spec.label], spec.target.scale)] if spec.target and spec.label else []
    if isinstance(spec.inputs, Table):
        amounts = _check_columns(spec.inputs, sheet, 1, _IGNORE) + amounts
    _check_units(amounts)


def check_prediction(table: Table, sheet: Sheet) -> None:
    _check_units(_check_columns(table, sheet, _ENOUGH, ""))


def check_arrays(spec: DataSpec, path: Path, x: NDArray[np.float32], y: NDArray[np.int64] | None) -> None:
    """`x` and `y` are already standardised."""
    scales = spec.inputs.scales if isinstance(spec.inputs, Arrays) else ()
    if len(x) < _ENOUGH or has_array(path, "as_is"):
        return
    parts: list[tuple[str, Scale, NDArray[np.floating]]] = [
        (f"x[:, {at}]", scale, x[:, at]) if len(scales) > 1 else ("x", scale, x)
        for at, scale in enumerate(scales)
    ]
    if spec.target and y is not None:
        parts.append(("y", spec.target.scale, y / TARGET_UNIT))
    for at, finding in _in_other_units([(scale, values) for _, scale, values in parts]):
        raise InputError(
            f"{path}: {parts[at][0]} {finding}; use the same units, "
            "or if they are the same, save the file with as_is=True beside x"
        )


def lacks_a_scale(table: Table, spec: Numbers, values: Floats) -> bool:
    """Whether the validation file has only zeros here, and these values are too large to train on unscaled.

    The validation file cannot reward such a column, so it is read as zeros.
    """
    if spec.scale != _UNSCALED or not (_is_far(values) or _repeated_outlier(values).any()):
        return False
    # Where several columns have that scale and this one has no zero, they were rather standardised.
    others = (other for other in table.columns if isinstance(other, Numbers) and other is not spec)
    return bool((values == 0).any()) or all(other.scale != _UNSCALED for other in others)


def _check_columns(table: Table, sheet: Sheet, fewest: int, option: str) -> list[tuple[Column, Scale]]:
    """A column is judged as a whole if it has `fewest` cells. Returns the columns of numbers."""
    amounts = []
    for spec in table.columns:
        column = sheet[spec.name]
        if isinstance(spec, Numbers):
            values = spec.scale.apply(column.numbers)
            if lacks_a_scale(table, spec, values):
                continue
            amounts.append((column, spec.scale))
            if not _is_vouched_for(column) and len(values) >= fewest:
                _check_numbers(spec, column, values, fewest, option)
        elif not _is_vouched_for(column):
            _check_categories(spec, column, fewest, option)
    return amounts


def _check_categories(spec: Categories, column: Column, fewest: int, option: str) -> None:
    unknown = ~column.missing & ~np.asarray(column.keys.isin(spec.categories))
    fault, way_out = f"is not one of the categories ({listing(spec.categories)})", _way_out(column)
    if fewest <= unknown.sum() == np.count_nonzero(~column.missing):
        column.refuse(unknown, f"{fault}, nor is any other cell; spell them alike, {way_out}", option)
    if len(spec.categories) <= 3:  # among more, such as grades, an F or a 1 means something else
        respelt = [word for words in _SYNONYMS if words.intersection(spec.categories) for word in words]
        column.refuse(
            unknown & np.asarray(column.keys.isin(respelt)),
            f"{fault}, but another word for one; spell them alike, {way_out}",
            option,
        )


def _check_numbers(spec: Numbers, column: Column, values: Floats, fewest: int, option: str) -> None:
    present, way_out = ~np.isnan(values), _way_out(column)
    far = f"is far from the validation file's {spec.scale.mean} ± {spec.scale.spread}"
    if not present.any() and not spec.gaps:
        column.refuse(~present, f"is missing, as is the whole column; fill it in, {way_out}", option)
    if present.sum() >= fewest and _is_far(values):
        column.refuse(present, f"{far}, like most of its column; use the same units, {way_out}", option)
    column.refuse(_repeated_outlier(values), f"{far}; if it means unknown, empty the cell, {way_out}")


def _check_units(amounts: Sequence[tuple[Column, Scale]]) -> None:
    values = [(scale, scale.apply(column.numbers)) for column, scale in amounts]
    for at, finding in _in_other_units([(scale, part[~np.isnan(part)]) for scale, part in values]):
        if not _is_vouched_for(column := amounts[at][0]):
            column.refuse(
                ~np.isnan(column.numbers),
                f"is in a column that {finding}; use the same units, {_way_out(column)}",
            )


def _in_other_units(parts: Sequence[tuple[Scale, NDArray[np.floating]]]) -> list[tuple[int, str]]:
    """Which of these standardised columns look converted, and why.

    Other units move a mean and a standard deviation by one factor. Another population seldom does, and it
    shows in other columns too: a factor that is within the validation file's reach is then let pass.
    """
    converted, population_differs = [], False
    for at, (scale, values) in enumerate(parts):
        if len(values) < _ENOUGH:
            continue
        shift, stretch = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
        if cause := _conversion(scale, shift, stretch, len(values)):
            mean, spread = float(scale.mean) + shift * float(scale.spread), stretch * float(scale.spread)
            usual = f"the validation file's {scale.mean} ± {scale.spread}"
            sure = abs(shift) > _WITHIN_REACH or stretch < 1 / (4 * _SURE_FACTOR)
            converted.append((at, f"averages {mean:.4g} ± {spread:.3g}, {cause} {usual}", sure))
        elif abs(shift) > 1:
            population_differs = True
    return [(at, finding) for at, finding, sure in converted if sure or not population_differs]


def _conversion(scale: Scale, shift: float, stretch: float, count: int) -> str | None:
    """`shift` and `stretch` are the mean and the standard deviation of the standardised values."""
    usual, spread = float(scale.mean), float(scale.spread)
    mean = usual + shift * spread
    apart = abs(shift) > 1.5 * max(stretch, 1)

    def stretched_by(factor: float) -> bool:
        return stretch > 0 and abs(math.log(stretch / factor)) < 0.2 + 1.5 / math.sqrt(count)

    if mean * usual > 0 and stretched_by(factor := mean / usual):
        size = max(factor, 1 / factor)
        known = any(abs(math.log(size / unit)) < 0.12 for unit in _USUAL_FACTORS)
        moved = apart and (known or (size >= _LEAST_FACTOR and abs(shift) > _WITHIN_REACH))
        if moved or (size >= _SURE_FACTOR and spread <= 1.5 * abs(usual)):
            return f"{factor:.3g} times"
    for name, factor, offset in (("Fahrenheit", 1.8, 32), ("Celsius", 1 / 1.8, -32 / 1.8)):
        if apart and stretched_by(factor) and abs(mean - factor * usual - offset) < 0.3 * factor * spread:
            return f"which in {name} would be"
    return None


def _is_far(values: Floats) -> bool:
    present = values[~np.isnan(values)]
    distance = np.median(np.abs(present)) if len(present) else 0
    return bool(distance > _FAR or (distance > _FAR / 2 and present.std() < 0.1))


def _repeated_outlier(values: Floats) -> Bools:
    """Such as -999 for unknown."""
    outliers, counts = np.unique(values[np.abs(values) > 3 * _FAR], return_counts=True)
    if len(counts) and counts.max() >= max(3, len(values) / 50):
        return np.asarray(values == outliers[counts.argmax()])
    return np.zeros(len(values), bool)


def _is_vouched_for(column: Column) -> bool:
    return heading_key(column.name).endswith(AS_IS)


def _way_out(column: Column) -> str:
    return f"or if the column is right, rename it {column.name + AS_IS!r}"
