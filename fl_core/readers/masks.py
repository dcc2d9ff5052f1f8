"""Segmentation masks: the class of each pixel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fl_core.errors import InputError
from fl_core.preprocessing import DataSpec
from fl_core.readers.images import FORMATS, Picture, find_images
from fl_core.readers.names import listing
from fl_core.readers.options import Reading
from fl_core.samples import IGNORED

_MOST_CLASSES = 255
#: Among other classes, this value marks the pixels that do not count. Beside 0 alone, it is the foreground.
_VOID = 255
#: Added to a colour's 24 bits, so that no colour is taken for a grey.
_COLOUR = 2**24


def has_masks(folder: Path) -> bool:
    return folder.is_dir() and {"images", "masks"} <= {part.name.lower() for part in folder.iterdir()}


def pairs_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Each image, and the mask of the same name."""
    if not has_masks(folder):
        raise InputError(f"segmentation reads {folder}/images/NAME.png and {folder}/masks/NAME.png")
    parts = {part.name.lower(): part for part in folder.iterdir()}
    pictures, masks = (_by_name(parts[name]) for name in ("images", "masks"))
    if lone := sorted(pictures.keys() ^ masks.keys()):
        raise InputError(
            f"{(pictures | masks)[lone[0]]} has no {'image' if lone[0] in masks else 'mask'} of its name"
        )
    if not pictures:
        raise InputError(f"{parts['images']} holds no images")
    return list(pictures.values()), [masks[name] for name in pictures]


def describe_masks(masks: Sequence[Picture], shape: tuple[int, ...], reading: Reading) -> dict[str, Any]:
    """The classes are the values that occur. The lowest is the background."""
    found: set[int] = set()
    for mask in masks:
        found.update(np.unique(_values(mask)).tolist())
        if len(found) > _MOST_CLASSES:
            raise InputError(
                f"the masks have over {_MOST_CLASSES} values; save them as PNG, without smoothing"
            )
    values = sorted(value for value in found if value >= 0)
    if len(values) > 2 and _VOID in values:
        values.remove(_VOID)
    if not reading.standardise:  # the caller trains on the same arrays
        values = list(range(min(max(values, default=0), _MOST_CLASSES) + 1))
    if len(values) < 2:
        raise InputError("the validation masks have fewer than two classes")
    return {"kind": "segmentation", "classes": tuple(map(_name, values)), "label_shape": shape}


def encode_masks(spec: DataSpec, masks: Sequence[Picture], origin: str) -> NDArray[np.int64]:
    numbers = {name: at for at, name in enumerate(spec.classes)}
    y = np.empty((len(masks), *spec.label_shape), np.int64)
    # Each value, and the first mask that has it.
    found: dict[int, Path | str] = {}
    for at, mask in enumerate(masks):
        values = _values(mask)
        kinds, places = np.unique(values, return_inverse=True)
        for value in kinds.tolist():
            found.setdefault(value, mask if isinstance(mask, Path) else f"{origin}, y[{at}]")
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(values.shape, spec.label_shape, strict=True)
        )
        classes = np.array([numbers.get(_name(value), IGNORED) for value in kinds.tolist()])
        y[at] = classes[places.reshape(values.shape)[rows[:, None], columns]]
    if len(numbers) > 2 or sum(value > 0 for value in found) > 1:
        found.pop(_VOID, None)
    for value, place in found.items():
        if value >= 0 and _name(value) not in numbers:
            raise InputError(
                f"{place} has the value {_name(value)}, and the classes are {listing(spec.classes)}"
            )
    return y


def drawn(spec: DataSpec, classes: NDArray[Any]) -> Image.Image:
    """A predicted mask, with the values or the colours of those that were read."""
    if any(name.startswith("#") for name in spec.classes):
        colours = [
            bytes.fromhex(name[1:]) if name[0] == "#" else bytes([int(name)] * 3) for name in spec.classes
        ]
        return Image.fromarray(np.array(list(map(list, colours)), np.uint8)[classes])
    values = np.array(list(map(int, spec.classes)))
    return Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16)[classes])


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in find_images(folder):
        name = str(path.relative_to(folder).with_suffix("")).lower().removesuffix("_mask")
        if named.setdefault(name, path) != path:
            raise InputError(f"{named[name]} and {path} have one name")
    return named


def _values(mask: Picture) -> NDArray[np.int64]:
    """A grey level, a palette's index, or a colour. Two-level images have 0 and 255."""
    if not isinstance(mask, Path):
        return mask.astype(np.int64)
    try:
        with Image.open(mask, formats=FORMATS) as stored:
            if stored.format == "JPEG":
                raise ValueError("JPEG blurs its classes; save it as PNG")
            image = ImageOps.exif_transpose(stored)
        if image.mode in ("L", "P") or image.mode.startswith("I"):
            return np.asarray(image, np.int64)
        red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int64), -1, 0)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the mask {mask}: {error}") from error
    colours = _COLOUR + (red << 16) + (green << 8) + blue
    return np.asarray(np.where((red == green) & (red == blue), red, colours), np.int64)


def _name(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)
