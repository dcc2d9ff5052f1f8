"""Labels: which task they set, and each one as a class's number or a standardised target."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_core import exact
from fl_core.errors import InputError
from fl_core.inputs import MAX_NAME_LENGTH
from fl_core.preprocessing import DataSpec, Target, TaskKind
from fl_core.readers.columns import Column
from fl_core.readers.names import key, listing
from fl_core.readers.options import Reading
from fl_core.samples import MAX_TARGET, TARGET_UNIT
from fl_core.scales import Scale

#: Whole numbers with more different values than this may be classes or amounts.
_SURELY_CLASSES = 20
#: Smaller targets would earn less than a whole pot, and larger ones would meet the cap on the loss.
_PLAIN_SIZES = 0.25, 4


def describe_labels(labels: Column, reading: Reading) -> dict[str, Any]:
    """The fields of a `DataSpec` that the labels decide."""
    kind = "classification" if reading.task == "binary" else reading.task or _kind(labels, reading)
    if kind == "regression":
        target = Target(scale=_scale(amounts(labels), reading), within=f"{reading.within:.6g}")
        name = " ".join(labels.name[:MAX_NAME_LENGTH].split())
        return {"kind": kind, "classes": (name,), "target": target}
    classes = reading.classes or _classes(labels)
    if len(set(map(key, classes))) < max(len(classes), 2):
        raise InputError(
            f"classification needs two or more different classes, not {listing(classes)}; "
            "give a validation file that has them, or list them with --classes"
        )
    if reading.task == "binary" and len(classes) > 2:
        raise InputError(f"a binary task has two classes, not {listing(classes)}")
    return {"kind": kind, "classes": classes}


def encode_labels(spec: DataSpec, labels: Column) -> NDArray[np.int64]:
    if spec.target:
        values = spec.target.scale.apply(amounts(labels))
        labels.refuse(np.abs(values) > MAX_TARGET, "is out of all proportion to the validation file's values")
        return exact.fixed(values, TARGET_UNIT).astype(np.int64)
    numbers = {key(name): number for number, name in enumerate(spec.classes)}
    found = labels.keys.map(numbers)
    unknown = np.asarray(pd.isna(found))
    _refuse_missing(labels, unknown & labels.missing)
    labels.refuse(
        unknown,
        f"is not one of the classes ({listing(spec.classes)})",
        "a new run can list it with --classes",
    )
    return np.array(found, np.int64)


def _kind(labels: Column, reading: Reading) -> TaskKind:
    if reading.classes or not labels.mostly_numeric:
        return "classification"
    if labels.numeric.all() and (amounts(labels) % 1).any():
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


def amounts(labels: Column) -> exact.Floats:
    values = labels.numbers()
    _refuse_missing(labels, np.isnan(values))
    return values


def _refuse_missing(labels: Column, missing: exact.Bools) -> None:
    labels.refuse(
        missing,
        "is no label; fill it in or delete the row",
        "if it is a class, list the classes with --classes",
    )
