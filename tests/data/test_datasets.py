import gzip
import struct

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from fl_core.datasets import load_dataset
from fl_core.errors import InputError
from fl_core.samples import Samples
from tests.running import fashion_mnist


@pytest.mark.parametrize(
    ("name", "count", "shape", "classes"),
    [
        ("iris", 150, (4,), 3),
        ("wine", 178, (13,), 3),
        ("breast-cancer", 569, (30,), 2),
        ("digits", 1797, (1, 8, 8), 10),
    ],
)
def test_a_fifth_is_held_out_and_sets_the_scale(name, count, shape, classes):
    data = load_dataset(name)
    assert (len(data.validation), len(data.train)) == (-(-count // 5), count * 4 // 5)
    assert (data.train.x.shape[1:], len(data.classes), len(set(data.validation.y))) == (
        shape,
        classes,
        classes,
    )
    assert abs(data.validation.x.mean()) < 0.01
    assert abs(data.validation.x.std() - 1) < 0.01
    data.validation.check(data.spec)


def test_the_seed_draws_the_samples():
    first, again, other = (load_dataset("digits", seed=seed, train=50, validation=20) for seed in (1, 1, 2))
    assert (len(first.train), len(first.validation)) == (50, 20)
    assert first.train.digest() == again.train.digest() != other.train.digest()
    assert first.spec == other.spec


def write_idx(folder):
    for split in ("train", "t10k"):
        labels = np.arange(10, dtype="u1")
        images = struct.pack(">4I", 0x803, 10, 2, 2) + np.repeat(labels * 20, 4).tobytes()
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{split}-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 10) + labels.tobytes())


def test_idx_files_keep_each_image_with_its_label(tmp_path):
    write_idx(tmp_path)
    data = load_dataset("mnist", tmp_path)
    np.testing.assert_allclose(
        data.spec.inputs.scales[0].undo(data.train.x[:, 0, 0, 0]), data.train.y * 20, atol=1e-3
    )


def test_a_damaged_or_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no MNIST"):
        load_dataset("mnist", tmp_path)
    write_idx(tmp_path)
    (path := tmp_path / "t10k-labels.idx1-ubyte").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"t10k-labels.* is not a whole IDX file"):
        load_dataset("mnist", tmp_path)


def test_cifar10_is_read_from_class_folders(tmp_path):
    names = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    for split in ("train", "test"):
        for number, name in enumerate(names):
            (folder := tmp_path / "cifar10" / split / name).mkdir(parents=True)
            Image.new("RGB", (32, 32), (number * 20, 0, 0)).save(folder / "1.png")
    data = load_dataset("cifar10", tmp_path)
    assert data.train.x.shape == (10, 3, 32, 32)
    assert data.train.y[data.train.x[:, 0, 0, 0].argsort()].tolist() == list(range(10))


def test_fashion_mnist_has_its_published_mean_and_spread():
    (scale,) = load_dataset("fashion-mnist", fashion_mnist(), train=10).spec.inputs.scales
    assert float(scale.mean) / 255 == pytest.approx(0.286, abs=0.005)
    assert float(scale.spread) / 255 == pytest.approx(0.353, abs=0.005)


def test_the_validation_file_is_safetensors():
    samples = load_dataset("iris").validation
    stored = safetensors.numpy.load(samples.encode())
    assert Samples(stored["x"], stored["y"]).digest() == samples.digest()
    assert Samples.decode(samples.encode(), 30, (4,)).digest() == samples.digest()
    with pytest.raises(ValueError, match="does not hold"):
        Samples.decode(samples.encode(), 30, (2, 2))
