import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.plain import Plain
from contrib.estimators.enumeration import every_coalition
from contrib.evaluator import stack
from contrib.evaluator.coalitions import Coalitions
from contrib.meter import UNIT, Grid
from contrib.novelty import new_parts
from fl_core.aggregation import Mixture
from fl_core.samples import Samples
from tests.scoring.made_up import (
    CPU,
    evaluator_for,
    merged,
    moved,
    samples_for,
    shaken,
    small_mlp,
    weights_of,
)
from tests.scoring.models import MODELS

EVERYTHING = ("loss", "judge", "confidence", "margin")
DEVICES = ["cpu", "cpu, batched as on a GPU", pytest.param("cuda", marks=pytest.mark.gpu)]


def grids_for(module, samples):
    """The new model, each game's coalitions, shards of unequal size, and scattered cells of each game."""
    base = weights_of(module)
    size = 0.1 * float(np.abs(base.floats[base.layout.layers[0]]).mean())
    result = merged(base, [shaken(base, label, size * (1 + 2 * label)) for label in range(3)])
    coalitions, rng = every_coalition(3).astype(float), np.random.default_rng(0)
    chosen = rng.permutation(samples)[: samples - 3]
    parts = new_parts(result, [shaken(base, 9, size)], np.arange(0, samples, 2))
    whole = Grid(Mixture.only(result.model), np.zeros((1, 0)), np.arange(samples), EVERYTHING)
    dense = [
        Grid(result.mixture, coalitions / 3, chosen, EVERYTHING),
        Grid(parts, coalitions, chosen, ("loss",)),
    ]
    wanted = rng.random((8, len(chosen))) < np.linspace(0, 1, 8)[:, None]
    shards = [Grid(parts, coalitions[at::2], chosen[at::2][: 3 - at], ("loss",)) for at in (0, 1)]
    return [whole, *dense, *shards, *(replace(grid, wanted=wanted) for grid in dense)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_every_path_agrees_with_an_eager_loop_in_float64(name, device, monkeypatch):
    if "batched" in device:
        monkeypatch.setattr(Coalitions, "_in_one_call", lambda coalitions, _: coalitions._mixable)
    torch.manual_seed(0)
    build, shape, rewritable = MODELS[name]
    module, data = build(), samples_for(shape, 9 if name == "resnet18" else 30)
    grids, evaluator = (
        grids_for(module, len(data)),
        evaluator_for(module, data, torch.device(device.partition(",")[0])),
    )
    guarded = copy.deepcopy(module)
    guarded.register_forward_pre_hook(lambda _, inputs: inputs[0].clone())
    oracle = Plain(guarded, data, CPU, torch.float64)
    for found, expected in zip(evaluator.cells(grids), oracle.cells(grids), strict=True):
        assert np.ptp(expected[0]) > 0
        np.testing.assert_allclose(found, expected, atol=16, rtol=0)
    assert evaluator.is_rewritten == rewritable
    assert evaluator._programs[torch.float32].vectorisable == (name not in ("recurrent", "branching"))


def test_a_stack_in_a_file_gives_the_same_cells(monkeypatch):
    module, data = small_mlp(), samples_for((6,))
    grids = grids_for(module, len(data))
    expected = evaluator_for(module, data).cells(grids)
    monkeypatch.setattr(stack, "_HOST_BYTES", 0)
    for found, wanted in zip(evaluator_for(module, data).cells(grids), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2, rtol=0)


def linear(weights):
    module = nn.Sequential(nn.Linear(2, 2))
    module.load_state_dict({"0.weight": torch.tensor(weights), "0.bias": torch.zeros(2)})
    return module


def whole_model(module, x, y):
    grid = Grid(Mixture.only(weights_of(module)), np.zeros((1, 0)), np.arange(len(y)), EVERYTHING)
    return evaluator_for(module, Samples(np.array(x, np.float32), np.array(y))).cells([grid])[0][:, 0]


def test_a_near_tie_is_settled_in_float64_and_a_tie_is_wrong():
    _, judge, _, _ = whole_model(
        linear([[1.0, 1.0], [1.0, 0.0]]), [[1, 1e-8], [1, 1e-8], [1, 0], [1, 0]], [0, 1, 0, 1]
    )
    assert judge.tolist() == [UNIT, 0, 0, 0]


def test_an_output_that_is_not_finite_records_the_cap():
    cells = whole_model(linear([[3e38, 3e38], [0.0, 0.0]]), [[9, 9], [9, 9]], [0, 1])
    assert cells.T.tolist() == [[5 * UNIT, 0, 0, -16 * UNIT]] * 2


def test_a_huge_update_does_not_touch_the_coalitions_without_it():
    module, data = small_mlp(), samples_for((6,))
    base = weights_of(module)
    honest, huge = shaken(base, 0), moved(base, 3e38)
    mix = np.array([[0, 1.0], [1, 0], [1, 1], [1, 0]])
    grid = Grid(merged(base, [honest, huge], norm_bound=0).mixture, mix, np.arange(60), ("loss",))
    alone = Grid(Mixture.only(honest), np.zeros((1, 0)), np.arange(60), ("loss",))
    (losses,), (expected,) = evaluator_for(module, data).cells([grid, alone])
    np.testing.assert_allclose(losses[[1, 3]], expected[[0, 0]], atol=4, rtol=0)
    assert (losses[[0, 2]] == 5 * UNIT).all()


def test_the_callers_precision_settings_and_module_are_left_alone():
    module, data = small_mlp().train(), samples_for((6,))
    before = weights_of(module).data, torch.backends.cudnn.conv.fp32_precision
    evaluator_for(module, data).cells(grids_for(module, len(data)))
    assert (weights_of(module).data, torch.backends.cudnn.conv.fp32_precision) == before
    assert module.training
