"""The papers' experiments. Their figures are in docs/papers.md; here they only have to be sound."""

import itertools
import json
import math

import numpy as np
import pytest
import torch

from fl_core.aggregation import aggregate
from fl_core.rules import AggregationRules
from fl_core.weights import Layout, TensorSpec, Weights
from tests.data.made_up import story
from tests.running import fashion_mnist

pytest.importorskip("matplotlib")

from benchmarks.papers.__main__ import main
from benchmarks.papers.impact_shapley import impact_shapley


def test_the_baseline_over_every_order_is_the_shapley_value_of_impact():
    layout = Layout(TensorSpec(name=name, kind="parameter", shape=(5,)) for name in "ab")
    changes = np.random.default_rng(0).normal(size=(3, 2, 5)).astype("f4")
    base, *updates = (Weights.of(layout, np.zeros(0, int), one.ravel()) for one in [0 * changes[0], *changes])
    merged = aggregate(base, updates, [1] * 3, AggregationRules(method="attention", norm_bound=0), bytes(32))

    def impact(members):
        if not members:
            return 0
        own = changes[list(members)]
        pulls = np.exp(np.linalg.norm(own, axis=2, keepdims=True))
        pair = (own * pulls).sum(0) / pulls.sum(0), merged.model.floats.reshape(2, 5)
        joint, overall = (np.sign(change) * np.log1p(np.abs(change)) for change in pair)
        return 1.2 * np.mean((joint * overall).sum(1) / (overall * overall).sum(1))

    expected = [
        sum(
            (impact({*others, player}) - impact(others)) / (3 * math.comb(2, size))
            for size in range(3)
            for others in itertools.combinations({0, 1, 2} - {player}, size)
        )
        for player in range(3)
    ]
    found = impact_shapley(merged, 1.2, itertools.permutations(range(3)), torch.device("cpu"))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def rows_of(experiment, folder, *data):
    main([experiment, "--out", str(folder), *data], standalone_mode=False)
    assert (folder / f"{experiment}-small.png").stat().st_size
    return json.loads((folder / f"{experiment}-small.json").read_text())["rows"]


def test_easy_samples_are_among_those_that_are_right(tmp_path):
    (row,) = rows_of("dpvs-easy", tmp_path)
    assert 50 < row["easy %"] <= row["accuracy %"]


@pytest.mark.full
def test_fedcm_marks_down_random_words_in_files_laid_out_like_penn_treebank(tmp_path):
    for seed, split in enumerate(("train", "valid")):
        (tmp_path / f"ptb.{split}.txt").write_text(story(400, seed))
    rows = rows_of("fedcm-text", tmp_path, "--data", f"text={tmp_path}")
    (shares,) = (row["all"] for row in rows if (row["case"], row["method"]) == ("random", "FedCM"))
    assert max(shares[-4:]) < np.mean(shares[:-4])
    assert max(shares) / min(shares) == pytest.approx(math.e)


@pytest.mark.full
@pytest.mark.parametrize(("experiment", "rows"), [("dpvs-time", 4), ("dpvs-gap", 3)])
def test_an_experiment_on_images_runs(experiment, rows, tmp_path):
    assert len(rows_of(experiment, tmp_path, "--data", f"fashion-mnist={fashion_mnist()}")) == rows
