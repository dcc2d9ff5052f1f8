"""Arrays `x` and `y`, from an NPZ file or from a caller."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.inputs import Arrays, Named
from fl_core.readers.names import listing
from fl_core.readers.options import Reading
from fl_core.scales import MAX_NUMBER, scales_of, standardise

#: One array of inputs, or several by name.
Given = NDArray[Any] | Mapping[str, NDArray[Any]]

_EXACT_IN_FLOAT32 = 2**24


def read_array(path: Path, name: str) -> NDArray[Any]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an NPZ file; write it with numpy.savez(file, x=x, y=y)")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            for stored in arrays.files:
                if stored.lower() == name:
                    return np.asarray(arrays[stored])
            raise InputError(f"{path} has no array {name}; it has {listing(arrays.files) or 'none'}")
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read the array {name} in {path}: {error}") from error


def has_array(path: Path, name: str) -> bool:
    return name in map(str.lower, _names(path))


def read_inputs(path: Path) -> Given:
    """The array x or, where there is none, several that the model takes by their names."""
    names = [name for name in _names(path) if name.lower() not in ("y", "as_is")]
    if len(names) < 2 or has_array(path, "x"):
        return read_array(path, "x")
    return {name: read_array(path, name.lower()) for name in names}


def _names(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with np.load(path, allow_pickle=False) as arrays:
        return list(arrays.files)


def checked_inputs(x: NDArray[Any], origin: str) -> NDArray[Any]:
    if x.dtype.kind not in "biuf" or not x.ndim or not x.size:
        raise InputError(
            f"{origin}: x must hold numbers for each sample, and is {x.dtype} of shape {x.shape}"
        )
    if not -MAX_NUMBER <= float(x.min()) <= float(x.max()) <= MAX_NUMBER:
        first = np.argwhere(~(np.abs(x.astype(np.float64)) <= MAX_NUMBER))[0, 0]
        raise InputError(f"{origin}: x[{first}] has a value that is not finite, or is beyond {MAX_NUMBER:g}")
    return x


def are_pictures(x: NDArray[Any]) -> bool:
    """Bytes as [sample, height, width], or with one or three channels after those."""
    return x.dtype == np.uint8 and x.ndim >= 3 and x.shape[3:] in ((), (1,), (3,))


def describe_arrays(x: NDArray[Any], reading: Reading) -> Arrays:
    if reading.standardise:
        return Arrays(shape=x.shape[1:], scales=scales_of(x))
    return Arrays(shape=x.shape[1:], integers=x.dtype.kind == "i")


def describe_named(given: Mapping[str, NDArray[Any]], reading: Reading, origin: str) -> Named:
    """Whole numbers reach the model as they are, since they are likely to be tokens, codes or masks."""
    parts = {name: checked_inputs(x, f"{origin}, {name}") for name, x in given.items()}
    return Named(
        parts={
            name: Arrays(shape=x.shape[1:], integers=True)
            if x.dtype.kind in "bi"
            else describe_arrays(x, reading)
            for name, x in parts.items()
        }
    )


def encode_named(spec: Named, given: Given, origin: str) -> NDArray[np.float32]:
    if not isinstance(given, Mapping) or spec.parts.keys() - given.keys():
        raise InputError(f"{origin} must have the arrays {', '.join(spec.parts)}")
    parts = [
        encode_arrays(part, checked_inputs(given[name], f"{origin}, {name}"), f"{origin}, {name}")
        for name, part in spec.parts.items()
    ]
    if len(set(map(len, parts))) > 1:
        raise InputError(f"{origin}: its arrays do not have the same number of samples")
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1)


def encode_arrays(spec: Arrays, x: NDArray[Any], origin: str) -> NDArray[np.float32]:
    if x.shape[1:] != spec.shape:
        raise InputError(f"{origin}: its samples have shape {x.shape[1:]}, and this run's have {spec.shape}")
    if spec.integers and (x.dtype.kind == "f" or np.abs(x).max() > _EXACT_IN_FLOAT32):
        raise InputError(f"{origin}: x must hold integers of at most {_EXACT_IN_FLOAT32}")
    return standardise(x, spec.scales)
