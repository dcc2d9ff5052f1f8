"""Inputs and labels that are given as arrays, in an NPZ file or by a caller."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.inputs import Arrays, Images, Inputs, Named
from fl_core.preprocessing import MAX_LABELS, DataSpec
from fl_core.readers import arrays, images, masks
from fl_core.readers.arrays import Given
from fl_core.readers.columns import Column
from fl_core.readers.labels import ALL_WORDS, SEVERAL, describe_labels, encode_labels
from fl_core.readers.names import listing
from fl_core.readers.options import Reading, refuse_unused
from fl_core.samples import IGNORED, Samples


def describe_pair(reading: Reading, x: Given, y: NDArray[Any], origin: str) -> DataSpec:
    if reading.task == "next-word":
        raise InputError(f"--task next-word does not apply to {origin}; it is for running text")
    inputs = _describe_inputs(reading, x, origin)
    count = len(next(iter(x.values())) if isinstance(x, Mapping) else x)
    if reading.task == "segmentation":
        planes = list(_positions(y, count, 2, origin))
        shape = inputs.shape[1:] if isinstance(inputs, Images) else y.shape[-2:]
        labels = masks.describe_masks(planes, shape, reading)
    elif reading.task == "language-model":
        if "vocabulary_size" not in reading.model_fields_set:
            raise InputError(f"say with vocabulary_size how many different tokens {origin} can hold")
        labels = {"kind": reading.task, "classes": ALL_WORDS, "width": reading.vocabulary_size}
        labels["label_shape"] = _positions(y, count, 1, origin).shape[1:]
    else:
        labels = describe_labels(_columns(y, count, reading.task in SEVERAL, origin), reading)
    refuse_unused(reading, spec := DataSpec(inputs=inputs, **labels), origin)
    return spec


def encode_pair(spec: DataSpec, x: Given, y: NDArray[Any], origin: str) -> Samples:
    encoded = encode_inputs(spec.inputs, x, origin)
    if spec.kind == "segmentation":
        return Samples(
            encoded, masks.encode_masks(spec, list(_positions(y, len(encoded), 2, origin)), origin)
        )
    if spec.kind == "language-model":
        y = _positions(y, len(encoded), 1, origin).astype(np.int64)
        if y.shape[1:] != spec.label_shape or not ((y == IGNORED) | ((y >= 0) & (y < spec.outputs))).all():
            raise InputError(
                f"{origin}: each row of y must be {spec.positions} tokens from 0 to {spec.outputs - 1}, "
                f"with {IGNORED} where a position is ignored"
            )
        return Samples(encoded, y)
    return Samples(
        encoded, encode_labels(spec, _columns(y, len(encoded), spec.kind in SEVERAL, origin), origin)
    )


def encode_inputs(inputs: Inputs, x: Given, origin: str) -> NDArray[np.float32]:
    if isinstance(inputs, Named):
        return arrays.encode_named(inputs, x, origin)
    if isinstance(x, Mapping):
        raise InputError(f"{origin} has no array x; it has {listing(list(x))}")
    x = _with_an_axis(x, origin)
    if isinstance(inputs, Arrays):
        return arrays.encode_arrays(inputs, x, origin)
    if not isinstance(inputs, Images) or not arrays.are_pictures(x):
        raise InputError(f"{origin}: x must be uint8 images, as [sample, height, width] with channels last")
    return images.encode_images(inputs, list(x))


def _describe_inputs(reading: Reading, x: Given, origin: str) -> Inputs:
    if isinstance(x, Mapping):
        return arrays.describe_named(x, reading, origin)
    x = _with_an_axis(x, origin)
    if reading.task == "language-model":
        return Arrays(shape=x.shape[1:], integers=True)
    if reading.standardise and arrays.are_pictures(x):
        return images.describe_images(list(x), reading)
    return arrays.describe_arrays(x, reading)


def _with_an_axis(x: NDArray[Any], origin: str) -> NDArray[Any]:
    return arrays.checked_inputs(x[:, None] if x.ndim == 1 else x, origin)


def _positions(y: NDArray[Any], count: int, axes: int, origin: str) -> NDArray[Any]:
    y = y[:, 0] if y.ndim == axes + 2 and y.shape[1] == 1 else y
    if (
        y.ndim != axes + 1
        or len(y) != count
        or not y.size
        or y.dtype.kind not in "biuf"
        or (y != y // 1).any()
    ):
        what = "[sample, height, width]" if axes == 2 else "[sample, position]"
        raise InputError(
            f"{origin}: y must hold whole numbers as {what}, for {count} samples; it is {y.shape}"
        )
    return y


def _columns(y: NDArray[Any], count: int, several: bool, origin: str) -> list[Column]:
    if y.shape[:1] != (count,) or y.ndim > 2 or not 0 < y.size <= count * (MAX_LABELS if several else 1):
        raise InputError(
            f"{origin}: y must hold {'a row of labels' if several else 'one label'} for each of "
            f"{count} samples, and has shape {y.shape}"
            + ("" if several or y.ndim != 2 else "; for several labels, say --task multi-label")
        )
    return [
        Column(
            f"label {at}" if several else "y",
            pd.Series(part.astype(str)).str.strip(),
            lambda row: f"{origin}, y[{row}]",
        )
        for at, part in enumerate(y.reshape(count, -1).T)
    ]
