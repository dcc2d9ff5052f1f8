"""Columns of labels: which task they set, and each label as a class's number, a bit or an amount."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_core import exact
from fl_core.errors import InputError
from fl_core.inputs import MAX_NAME_LENGTH
from fl_core.preprocessing import MAX_LABELS, DataSpec, Target, TaskKind
from fl_core.readers.columns import Column
from fl_core.readers.names import key, listing
from fl_core.readers.options import Reading
from fl_core.samples import MAX_TARGET, TARGET_UNIT
from fl_core.scales import Scale

#: The tasks with several labels a sample: a yes or a no for each, or the numbers that its own loss reads.
SEVERAL = ("multi-label", "custom")
#: The one class of a task that predicts words.
ALL_WORDS = ("all words",)
_YES, _NO = ("1", "true", "t", "yes", "y"), ("0", "false", "f", "no", "n")
#: Whole numbers with more different values than this may be classes or amounts.
_SURELY_CLASSES = 20
#: Smaller targets would earn less than a whole pot, and larger ones would meet the cap on the loss.
_PLAIN_SIZES = 0.25, 4


def describe_labels(columns: Sequence[Column], reading: Reading) -> dict[str, Any]:
    """The fields of a `DataSpec` that the labels decide, for any task whose labels are columns."""
    if reading.task not in SEVERAL:
        if len(columns) > 1:
            raise InputError(
                f"there are {len(columns)} labels for each sample, and this task takes one; "
                "for several, say --task multi-label"
            )
        return _describe_one(columns[0], reading)
    fields = {"kind": reading.task, "label_shape": (len(columns),)}
    if reading.task == "custom":
        return fields | {"classes": ("all samples",)}
    names = reading.classes or tuple(map(_name_of, columns))
    if not 2 <= len(columns) <= MAX_LABELS or len(set(names)) != len(columns):
        raise InputError(
            f"--task multi-label takes 2 to {MAX_LABELS} different labels: name each column with --label, "
            "or give y as a matrix of 0 and 1"
        )
    return fields | {"classes": names}


def encode_labels(spec: DataSpec, columns: Sequence[Column], origin: str) -> NDArray[np.int64]:
    if (len(columns),) != (spec.label_shape or (1,)):
        raise InputError(
            f"{origin} has {len(columns)} labels for each sample, which is not this run's number"
        )
    if spec.kind not in SEVERAL:
        return _encode_one(spec, columns[0])
    return np.stack([(_numbers if spec.kind == "custom" else _bits)(column) for column in columns], 1)


def _describe_one(labels: Column, reading: Reading) -> dict[str, Any]:
    kind = "classification" if reading.task == "binary" else reading.task or _kind(labels, reading)
    if kind == "regression":
        target = Target(scale=_scale(_amounts(labels), reading), within=f"{reading.within:.6g}")
        return {"kind": kind, "classes": (_name_of(labels),), "target": target}
    classes = reading.classes or _classes(labels)
    if len(set(map(key, classes))) < max(len(classes), 2):
        raise InputError(
            f"classification needs two or more different classes, not {listing(classes)}; "
            "give a validation file that has them, or give --classes once for each"
        )
    if reading.task == "binary" and len(classes) > 2:
        raise InputError(f"a binary task has two classes, not {listing(classes)}")
    return {"kind": kind, "classes": classes}


def _encode_one(spec: DataSpec, labels: Column) -> NDArray[np.int64]:
    if spec.target:
        values = spec.target.scale.apply(_amounts(labels))
        labels.refuse(np.abs(values) > MAX_TARGET, "is out of all proportion to the validation file's values")
        return exact.fixed(values, TARGET_UNIT).astype(np.int64)
    numbers = {key(name): number for number, name in enumerate(spec.classes)}
    found = labels.keys.map(numbers)
    unknown = np.asarray(pd.isna(found))
    _refuse_missing(labels, unknown & labels.missing)
    labels.refuse(
        unknown,
        f"is not one of the classes ({listing(spec.classes)})",
        "a new run can take it if you give --classes once for each class",
    )
    return np.array(found, np.int64)


def _name_of(labels: Column) -> str:
    return " ".join(labels.name[:MAX_NAME_LENGTH].split())


def _kind(labels: Column, reading: Reading) -> TaskKind:
    if reading.classes or not labels.mostly_numeric:
        return "classification"
    if labels.numeric.all() and (_amounts(labels) % 1).any():
        return "regression"
    if (count := labels.keys.nunique()) > _SURELY_CLASSES:
        _refuse_missing(labels, labels.missing)
        raise InputError(
            f"the labels in {labels.name!r} are {count} different numbers; "
            "say what they are with --task classification or --task regression"
        )
    return "classification"


def _classes(labels: Column) -> tuple[str, ...]:
    """Each under its first spelling. Numbers come in their own order."""
    _refuse_missing(labels, labels.missing)
    too_long = np.asarray(labels.cells.str.len() > MAX_NAME_LENGTH)
    labels.refuse(too_long, f"is longer than the {MAX_NAME_LENGTH} characters that a class's name may have")
    first = ~np.asarray(labels.keys.duplicated())
    spelt = dict(zip(labels.keys[first], labels.cells[first], strict=True))
    if all(name.removeprefix("-").isdecimal() for name in spelt):
        return tuple(sorted(spelt, key=int))
    return tuple(" ".join(spelt[name].split()) for name in sorted(spelt))


def _scale(targets: exact.Floats, reading: Reading) -> Scale:
    if reading.standardise:
        return Scale.of(targets)
    if not _PLAIN_SIZES[0] <= (size := float(np.sqrt(np.square(targets).mean()))) <= _PLAIN_SIZES[1]:
        raise InputError(
            f"the targets are about {size:.3g} in size, and scoring needs about 1: standardise them"
        )
    return Scale(mean="0", spread="1")


def _amounts(labels: Column) -> exact.Floats:
    values = labels.numbers
    _refuse_missing(labels, np.isnan(values))
    return values


def _refuse_missing(labels: Column, missing: exact.Bools) -> None:
    labels.refuse(
        missing,
        "is no label; fill it in or delete the row",
        "if it is a class, list the classes with --classes",
    )


def _bits(column: Column) -> NDArray[np.int64]:
    column.refuse(~np.asarray(column.keys.isin(_YES + _NO)), "is neither 1 nor 0, yes nor no, true nor false")
    return np.asarray(column.keys.isin(_YES), np.int64)


def _numbers(column: Column) -> NDArray[np.int64]:
    if not column.mostly_numeric:
        return _bits(column) * TARGET_UNIT
    values = _amounts(column)
    column.refuse(np.abs(values) > MAX_TARGET, f"is beyond the limit of {MAX_TARGET}; use larger units")
    return exact.fixed(values, TARGET_UNIT).astype(np.int64)
