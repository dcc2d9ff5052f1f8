"""Samples with several labels: a yes or a no for each, or the numbers that a model's own loss reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core import exact
from fl_core.errors import InputError
from fl_core.inputs import MAX_NAME_LENGTH
from fl_core.preprocessing import MAX_LABELS, DataSpec
from fl_core.readers.columns import Column
from fl_core.readers.labels import amounts, describe_labels, encode_labels
from fl_core.readers.options import Reading
from fl_core.samples import MAX_TARGET, TARGET_UNIT

SEVERAL = ("multi-label", "custom")
_YES, _NO = ("1", "true", "t", "yes", "y"), ("0", "false", "f", "no", "n")


def describe_targets(columns: Sequence[Column], reading: Reading) -> dict[str, Any]:
    """The fields of a `DataSpec` that the labels decide, for any task whose labels are columns."""
    if reading.task not in SEVERAL:
        if len(columns) > 1:
            raise InputError(
                f"there are {len(columns)} labels for each sample, and this task takes one; "
                "for several, say --task multi-label"
            )
        return describe_labels(columns[0], reading)
    fields = {"kind": reading.task, "label_shape": (len(columns),)}
    if reading.task == "custom":
        return fields | {"classes": ("all samples",)}
    names = reading.classes or tuple(" ".join(each.name[:MAX_NAME_LENGTH].split()) for each in columns)
    if not 2 <= len(columns) <= MAX_LABELS or len(set(names)) != len(columns):
        raise InputError(
            f"--task multi-label takes 2 to {MAX_LABELS} different labels: name each column with --label, "
            "or give y as a matrix of 0 and 1"
        )
    return fields | {"classes": names}


def encode_targets(spec: DataSpec, columns: Sequence[Column], origin: str) -> NDArray[np.int64]:
    if (len(columns),) != (spec.label_shape or (1,)):
        raise InputError(
            f"{origin} has {len(columns)} labels for each sample, which is not this run's number"
        )
    if spec.kind not in SEVERAL:
        return encode_labels(spec, columns[0])
    return np.stack([(_numbers if spec.kind == "custom" else _bits)(column) for column in columns], 1)


def _bits(column: Column) -> NDArray[np.int64]:
    column.refuse(~np.asarray(column.keys.isin(_YES + _NO)), "is neither 1 nor 0, yes nor no, true nor false")
    return np.asarray(column.keys.isin(_YES), np.int64)


def _numbers(column: Column) -> NDArray[np.int64]:
    if not column.mostly_numeric:
        return _bits(column) * TARGET_UNIT
    values = amounts(column)
    column.refuse(np.abs(values) > MAX_TARGET, f"is beyond the limit of {MAX_TARGET}; use larger units")
    return exact.fixed(values, TARGET_UNIT).astype(np.int64)
