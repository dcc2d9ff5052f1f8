"""Images of any size and mode, brought to one shape."""

import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fl_core.errors import InputError
from fl_core.inputs import Images
from fl_core.readers.options import Reading
from fl_core.scales import scales_of, standardise

#: A file, or bytes as [height, width] or [height, width, channel].
Picture = Path | NDArray[Any]

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_UNREAD = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
#: More than this is kept in a file, which the system pages in as it is needed.
IN_MEMORY_BYTES = 2**28
_LONGEST_SIDE, _LOOKED_AT, _AT_ONCE = 128, 200, 256


def find_images(folder: Path) -> list[Path]:
    """At any depth, in order. Hidden files and folders, and files that are no images, are passed over."""
    found, seen = [], set()
    for root, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        seen.add(Path(root).resolve())
        folders[:] = [
            name for name in folders if not _hidden(name) and Path(root, name).resolve() not in seen
        ]
        paths = [Path(root, name) for name in sorted(files) if not _hidden(name)]
        found += (readable := [path for path in paths if path.suffix.lower() in SUFFIXES])
        stems = {path.stem for path in readable}
        if lost := [path for path in paths if path.suffix.lower() in _UNREAD and path.stem not in stems]:
            raise InputError(f"{lost[0]} is an image of a kind that is not read; convert it to PNG or JPEG")
    return sorted(found)


def describe_images(pictures: Sequence[Picture], reading: Reading) -> Images:
    """The median size, within a limit; grey unless some image has colour."""
    some = pictures[:: -(-len(pictures) // _LOOKED_AT)]
    sizes, coloured = [], False
    for image in map(_open, some):
        sizes.append(image.size)
        coloured = coloured or (image.mode == "RGB" and bool(np.ptp(np.asarray(image), axis=2).any()))
    usual = np.median(sizes, axis=0)
    width, height = np.maximum(np.rint(usual * min(_LONGEST_SIDE / usual.max(), 1)), 1).astype(int).tolist()
    shape = (3 if coloured else 1, reading.image_size or height, reading.image_size or width)
    scales = scales_of(np.stack([_pixels(picture, shape) for picture in some]))
    return Images.model_validate({"height": shape[1], "width": shape[2], "scales": scales})


def encode_images(spec: Images, pictures: Sequence[Picture]) -> NDArray[np.float32]:
    x = _room((len(pictures), *spec.shape))
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(pictures), _AT_ONCE):
            batch = pool.map(lambda picture: _pixels(picture, spec.shape), pictures[start : start + _AT_ONCE])
            x[start : start + _AT_ONCE] = standardise(np.stack(list(batch)), spec.scales)
    return x


def _room(shape: tuple[int, ...]) -> NDArray[np.float32]:
    if (size := 4 * math.prod(shape)) <= IN_MEMORY_BYTES:
        return np.empty(shape, np.float32)
    cache = platformdirs.user_cache_path("fl-ledger", ensure_exists=True)  # /tmp may itself be memory
    if size > shutil.disk_usage(cache).free:  # writing to a mapped file on a full disk kills the process
        raise InputError(f"these images need {size >> 20} MiB in {cache}; free it, or lower --image-size")
    with tempfile.TemporaryFile(dir=cache) as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


def _open(picture: Picture) -> Image.Image:
    """Upright, in mode RGB, L or F, with values from 0 to 255."""
    try:
        if isinstance(picture, Path):
            with Image.open(picture, formats=FORMATS) as stored:
                image = ImageOps.exif_transpose(stored)
        else:
            image = Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
        if image.mode.startswith("I"):  # 16 bits, as in X-rays; converting to L would clip them
            return Image.fromarray(np.asarray(image, np.float32) / 257)
        if image.mode == "F":
            raise ValueError("its pixels are floats, whose range is unknown; save it with 8 or 16 bits")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "L" else image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {picture}: {error}") from error


def _pixels(picture: Picture, shape: tuple[int, ...]) -> NDArray[np.float32]:
    image, (channels, height, width) = _open(picture), shape
    if channels == 1 and image.mode == "RGB":
        image = image.convert("L")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    return np.broadcast_to(np.atleast_3d(pixels).transpose(2, 0, 1), shape)


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _raise(error: OSError) -> None:
    raise error
