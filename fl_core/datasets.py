"""The built-in datasets, split into training and validation samples and standardised by the latter."""

import gzip
import math
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.inputs import Arrays, Images, Inputs, Numbers, Table
from fl_core.preprocessing import DataSpec
from fl_core.samples import USUAL_VALIDATION_SAMPLES, Samples
from fl_core.scales import scales_of, standardise

Raw = tuple[NDArray[Any], NDArray[Any]]
#: Training and held-out samples, the classes, and a table's columns.
Loaded = tuple[Raw, Raw, tuple[str, ...], tuple[str, ...]]

_DIGITS = tuple("0123456789")
_CLOTHES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
_CIFAR = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class Dataset:
    train: Samples
    validation: Samples
    spec: DataSpec

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes


def load_dataset(
    name: str,
    folder: Path | None = None,
    *,
    seed: int = 0,
    train: int | None = None,
    validation: int = USUAL_VALIDATION_SAMPLES,
) -> Dataset:
    """Load at most `train` training and `validation` validation samples, drawn by the seed."""
    if name not in DATASETS:
        raise InputError(f"unknown dataset {name!r}; choose from {', '.join(DATASETS)}")
    if folder is not None and not folder.is_dir():
        raise InputError(f"the data folder {folder} does not exist")
    (x, y), (held_x, held_y), classes, columns = DATASETS[name](folder)
    scales = scales_of(held_x[:USUAL_VALIDATION_SAMPLES])
    inputs: Inputs = Arrays(shape=x.shape[1:], scales=scales)
    if columns:
        pairs = zip(columns, scales, strict=True)
        inputs = Table(
            columns=tuple(Numbers(name=column, scale=scale, gaps=False) for column, scale in pairs)
        )
    elif x.dtype == np.uint8:
        inputs = Images.model_validate({"height": x.shape[2], "width": x.shape[3], "scales": scales})
    rng = np.random.default_rng([seed, 1])
    kept, held = rng.permutation(len(y))[:train], rng.permutation(len(held_y))[:validation]
    return Dataset(
        Samples(standardise(x[kept], scales), y[kept].astype(np.int64)),
        Samples(standardise(held_x[held], scales), held_y[held].astype(np.int64)),
        DataSpec(kind="classification", classes=classes, label="label" if columns else None, inputs=inputs),
    )


def _embedded(name: str, _folder: Path | None) -> Loaded:
    """One of scikit-learn's tables, with every fifth sample of each class held out."""
    import sklearn.datasets

    bunch = getattr(sklearn.datasets, f"load_{name}")()
    x, y = bunch.images[:, None] if name == "digits" else bunch.data, bunch.target
    held = np.zeros(len(y), bool)
    held[np.argsort(y, kind="stable")[::5]] = True
    columns = tuple(map(str, bunch.feature_names)) if x.ndim == 2 else ()
    return (x[~held], y[~held]), (x[held], y[held]), tuple(map(str, bunch.target_names)), columns


def _images(
    source: str,
    classes: tuple[str, ...],
    read_local: Callable[[Path], tuple[Raw, Raw] | None],
    folder: Path | None,
) -> Loaded:
    """Read the user's folder; with none given, let torchvision download into the user's cache."""
    if folder is not None and (local := read_local(folder)):
        return *local, classes, ()
    import torchvision

    root = folder or platformdirs.user_cache_path("fl-ledger")
    try:
        splits = [
            getattr(torchvision.datasets, source)(root, train=train, download=folder is None)
            for train in (True, False)
        ]
    except (RuntimeError, OSError) as error:
        if folder is None:
            raise InputError(f"cannot download {source}; name a local copy with --data-dir") from error
        raise InputError(
            f"{folder} holds no {source}: expected IDX files (MNIST, Fashion-MNIST), "
            "train/CLASS and test/CLASS image folders (CIFAR-10), or torchvision's download"
        ) from error
    train, test = ((_channels_first(np.asarray(split.data)), np.asarray(split.targets)) for split in splits)
    return train, test, classes, ()


def _channels_first(images: NDArray[Any]) -> NDArray[Any]:
    return images[:, None] if images.ndim == 3 else np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def _idx_folder(folder: Path) -> tuple[Raw, Raw] | None:
    if not any(folder.glob("train-images?idx3-ubyte*")):
        return None
    splits = []
    for split in ("train", "t10k"):
        images, labels = _idx_file(folder, f"{split}-images", 3), _idx_file(folder, f"{split}-labels", 1)
        if len(images) != len(labels) or labels.max(initial=0) > 9:
            raise InputError(f"the {split} labels in {folder} are not one of 0 to 9 for each image")
        splits.append((_channels_first(images), labels))
    return splits[0], splits[1]


def _idx_file(folder: Path, stem: str, rank: int) -> NDArray[np.uint8]:
    path = min(filter(Path.is_file, folder.glob(f"{stem}?idx{rank}-ubyte*")), default=None)
    if path is None:
        raise InputError(f"{folder} lacks {stem}-idx{rank}-ubyte.gz")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{rank + 1}I", data)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if magic != 0x800 + rank or len(data) != 4 * (rank + 1) + math.prod(shape):
        raise InputError(f"{path} is not a whole IDX file of bytes")
    return np.frombuffer(data, np.uint8, offset=4 * (rank + 1)).reshape(shape)


def _cifar_folder(folder: Path) -> tuple[Raw, Raw] | None:
    from torchvision.datasets import ImageFolder

    root = next((root for root in (folder, folder / "cifar10") if (root / "train").is_dir()), None)
    if root is None:
        return None
    splits = []
    for split in (root / "train", root / "test"):
        try:
            files = ImageFolder(split)
            images = np.stack([np.asarray(image) for image, _ in files])
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the images in {split}: {error}") from error
        if tuple(files.classes) != _CIFAR:
            raise InputError(f"{split} must hold one folder for each of: {', '.join(_CIFAR)}")
        splits.append((_channels_first(images), np.asarray(files.targets)))
    return splits[0], splits[1]


DATASETS: dict[str, Callable[[Path | None], Loaded]] = {
    "iris": partial(_embedded, "iris"),
    "wine": partial(_embedded, "wine"),
    "breast-cancer": partial(_embedded, "breast_cancer"),
    "digits": partial(_embedded, "digits"),
    "mnist": partial(_images, "MNIST", _DIGITS, _idx_folder),
    "fashion-mnist": partial(_images, "FashionMNIST", _CLOTHES, _idx_folder),
    "cifar10": partial(_images, "CIFAR10", _CIFAR, _cifar_folder),
}
