"""No client may train on the validation data."""

import shutil

import numpy as np
import pandas as pd
import pytest

from fl_core.errors import InputError
from fl_core.inputs import Arrays
from fl_core.preprocessing import DataSpec
from fl_core.readers.copies import CopyFinder
from fl_core.samples import Samples
from ledger.simulation.clients import load_data
from ledger.simulation.config import make_config
from tests.data.made_up import federation, patients

HELD, OWN = patients(100, 0), patients(2000, 1)
COPIES = {
    "shuffled": (HELD.sample(frac=1, random_state=0).iloc[:, ::-1], 100),
    "twice, under other names": (pd.concat([HELD, HELD]).assign(patient="x"), 100),
    "most of it among other rows": (pd.concat([OWN, HELD[:60]]), 60),
    "a part of it alone": (HELD[:30], 30),
    "with fewer digits": (HELD.round({"cost": 1}), 100),
}


def load(held, own, **keys):
    return load_data(make_config({"validation": held, "client": {"north": own}, **keys}))


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_is_found_by_its_content(copy, tmp_path):
    table, shared = COPIES[copy]
    HELD.to_csv(held := tmp_path / "held.csv", index=False)
    table.to_csv(own := tmp_path / "own.csv.gz", sep=";", decimal=",")
    with pytest.raises(InputError, match=f"has {shared} of the 100 samples of the validation data"):
        load(held, own, label="outcome", validation_samples=5)


@pytest.mark.parametrize("kind", ["notes", "story", "stripes", "arrays"])
def test_a_copy_of_any_kind_of_data_is_found_and_honest_data_passes(kind, tmp_path):
    held = federation(kind, tmp_path)[1]
    assert list(load(held, held.with_stem("north")).clients) == ["north"]
    copy = held.with_stem("copy")
    if kind == "stripes":
        shutil.copytree(held, copy)
    elif kind == "arrays":
        with np.load(held) as arrays:
            np.savez_compressed(copy, x=arrays["x"][::-1].astype("f4"), y=arrays["y"][::-1])
    else:
        copy.write_text(held.read_text(), "utf-16")
    with pytest.raises(InputError, match="of the validation data"):
        load(held, copy)


@pytest.mark.parametrize("features", [1, 2, 4, 6, 8, 10, 14])
def test_rows_that_coincide_by_nature_raise_no_alarm(features):
    rng = np.random.default_rng(features)
    spec = DataSpec(kind="classification", classes=("a", "b"), inputs=Arrays(shape=(features,)))

    def draw(count, odds):
        x = rng.random((count, features)) < odds
        return Samples(x.astype(np.float32), x[:, 0].astype(np.int64))

    for size in (20, 100, 1000):
        finder = CopyFinder(spec, held := draw(size, 0.3))
        sizes = (5, 20, 100, 1000, 20000)
        assert not any(finder.shared(draw(count, odds)) for count in sizes for odds in (0.1, 0.3, 0.5))
        if features > 2:
            assert finder.shared(held.take(rng.permutation(size))) == size
