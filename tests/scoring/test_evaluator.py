import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.plain import Plain
from contrib.evaluator import coalitions, limits
from contrib.evaluator.coalitions import Coalitions
from contrib.evaluator.program import Program
from contrib.evaluator.sharing import SharedLayer
from contrib.merit.estimators.enumeration import every_coalition
from contrib.merit.novelty import new_parts
from contrib.meter import MAX_GAIN, UNIT, Grid, Probes, Shift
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
from tests.scoring.models import MODELS, Bypass

EVERYTHING = ("loss", "judge", "confidence", "margin")
NONE = np.zeros(0, int)
pytestmark = pytest.mark.filterwarnings("error:the fast evaluator disagrees")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def grids_for(module, samples):
    """The new model, each game's coalitions, shards of unequal size, probes, and scattered cells."""
    base = weights_of(module)
    size = 0.1 * float(np.abs(base.floats[base.layout.layers[0]]).mean())
    result = merged(base, [shaken(base, label, size * (1 + 2 * label)) for label in range(3)])
    mix, rng = every_coalition(3).astype(float), np.random.default_rng(0)
    chosen = rng.permutation(samples)[: samples - 3]
    parts = new_parts(result, [shaken(base, 9, size)], np.arange(0, samples, 2))
    whole = Grid(Mixture.only(result.model), np.zeros((1, 0)), np.arange(samples), EVERYTHING)
    dense = [
        Grid(result.mixture, mix / 3, chosen, EVERYTHING),
        Grid(parts, mix, chosen, ("loss",)),
    ]
    wanted = rng.random((8, len(chosen))) < np.linspace(0, 1, 8)[:, None]
    shards = [Grid(parts, mix[at::2], chosen[at::2][: 3 - at], ("loss",)) for at in (0, 1)]
    scales = np.array([[0.5, 0], [0.2, 0], [0.1, 0]])
    probes = Probes(base, result.mixture.updates, scales, np.array([0, 1, 0]), NONE)
    short = [
        Grid(probes, np.eye(3), chosen[:4], ("move",)),
        Grid(probes, np.zeros((1, 3)), chosen, (Shift(0), Shift(1), "sharpening")),
        Grid(probes, np.diag([1, 2, 0.5]), chosen, ("gain",)),
    ]
    scattered = [replace(grid, wanted=wanted[-2 - len(grid.mix) : -2]) for grid in short[1:]]
    return [whole, *dense, *shards, *(replace(grid, wanted=wanted) for grid in dense), *short, *scattered]


def assert_true(cells, module, data, grids):
    """By an eager loop in float64."""
    guarded = copy.deepcopy(module)
    guarded.register_forward_pre_hook(lambda _, inputs: inputs[0].clone())
    for found, expected in zip(cells, Plain(guarded, data, CPU, torch.float64).cells(grids), strict=True):
        assert np.ptp(expected[0]) > 0
        np.testing.assert_allclose(found, expected, atol=16, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.full if name == "resnet18" else ()) for name in MODELS]
)
def test_every_path_agrees_with_an_eager_loop_in_float64(name, device):
    torch.manual_seed(0)
    build, shape, rewritable = MODELS[name]
    module, data = build(), samples_for(shape, 9 if name == "resnet18" else 30)
    grids, evaluator = grids_for(module, len(data)), evaluator_for(module, data, torch.device(device))
    assert_true(evaluator.cells(grids), module, data, grids)
    assert (evaluator.is_rewritten, evaluator._dtype) == (rewritable, torch.float32)
    assert evaluator._programs[torch.float32].vectorisable == (name not in ("recurrent", "branching"))


def stale(walk):
    def walking(self, mix):
        return [next(walk(self, mix))] * len(mix)

    return walking


def stretched(function):
    return lambda *arguments: function(*arguments) * 1.01


def without_biases(fold):
    return lambda *arguments: {
        name: tensor * 0 if name.endswith("/bias") else tensor for name, tensor in fold(*arguments).items()
    }


#: A model, and a function on its fast path with a way to spoil it.
FAULTS = {
    "walk": ("recurrent", Coalitions, "_walk", stale),
    "stack": ("cnn", coalitions, "build_stack", stretched),
    "folding": ("functional", Program, "fold", without_biases),
    "sharing": ("mlp", SharedLayer, "take", stretched),
    "scattered sharing": ("mlp", SharedLayer, "mix_each", stretched),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_fast_path_is_noticed_and_the_plain_module_takes_over(fault, monkeypatch):
    torch.manual_seed(0)
    name, owner, function, spoil = FAULTS[fault]
    module, data = MODELS[name][0](), samples_for(MODELS[name][1], 30)
    grids, evaluator = grids_for(module, len(data)), evaluator_for(module, data)
    for dtype in (torch.float32, torch.float64):  # the fault escapes the trial that chooses the program
        evaluator._read(grids[:1], dtype)
    monkeypatch.setattr(owner, function, spoil(getattr(owner, function)))
    with pytest.warns(RuntimeWarning, match="the fast evaluator disagrees"):
        cells = evaluator.cells(grids)
    assert_true(cells, module, data, grids)
    assert not evaluator.is_rewritten


def test_single_updates_are_checked_though_the_first_call_had_one_row(monkeypatch):
    module, data = MODELS["recurrent"][0](), samples_for((7, 4))
    mixture, evaluator = grids_for(module, len(data))[1].mixture, evaluator_for(module, data)
    grids = [Grid(mixture, np.eye(3)[:rows], np.arange(60), ("loss",)) for rows in (1, 3)]
    monkeypatch.setattr(Coalitions, "_walk", stale(Coalitions._walk))
    cells = evaluator.cells(grids[:1])
    with pytest.warns(RuntimeWarning, match="the fast evaluator disagrees"):
        cells += evaluator.cells(grids[1:])
    assert_true(cells, module, data, grids)


def test_a_fault_of_float32_alone_moves_the_round_to_float64(monkeypatch):
    module, data, take = small_mlp(), samples_for((6,)), SharedLayer.take
    grids, evaluator = grids_for(module, len(data)), evaluator_for(module, data)
    evaluator.cells(grids[:1])

    def rough(layer, chosen):
        return found.bfloat16().float() if (found := take(layer, chosen)).dtype == torch.float32 else found

    monkeypatch.setattr(SharedLayer, "take", rough)
    assert_true(evaluator.cells(grids), module, data, grids)
    assert evaluator.is_rewritten


class Masked(Bypass):
    def __init__(self):
        super().__init__()
        self.register_buffer("keep", torch.arange(6) > 1)

    def forward(self, x):
        return super().forward(x.masked_fill(~self.keep, 0))


def test_a_boolean_buffer_keeps_its_type():
    module, data = Masked(), samples_for((6,))
    grids = grids_for(module, len(data))
    assert_true(evaluator_for(module, data).cells(grids), module, data, grids)


@pytest.mark.parametrize("device", DEVICES)
def test_a_stack_in_a_file_gives_the_same_cells(device, monkeypatch):
    module, data = small_mlp(), samples_for((6,))
    grids = grids_for(module, len(data))
    expected = evaluator_for(module, data).cells(grids)
    monkeypatch.setattr(limits, "_HOST_BYTES", 0)
    monkeypatch.setattr(limits, "free_memory", lambda _: 0)
    cells = evaluator_for(module, data, torch.device(device)).cells(grids)
    for found, wanted in zip(cells, expected, strict=True):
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


def test_a_step_that_overflows_gains_nothing_and_a_long_one_is_capped():
    module, data = small_mlp(), samples_for((6,))
    base = weights_of(module)
    probes = Probes(base, [moved(base, 3e38), shaken(base, 0, 100)], np.ones((2, 2)), np.arange(3), NONE)
    ((overflowing, long),) = evaluator_for(module, data).cells(
        [Grid(probes, np.eye(2), np.arange(60), ("gain",))]
    )[0]
    assert not overflowing.any()
    assert (long.min(), long.max()) == (-MAX_GAIN * UNIT, MAX_GAIN * UNIT)


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_the_callers_precision_settings_and_module_are_left_alone(precision, request):
    module, data, cudnn = small_mlp().train(), samples_for((6,)), torch.backends.cudnn
    request.addfinalizer(partial(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision))
    cudnn.conv.fp32_precision = precision
    before = weights_of(module).data, precision, cudnn.rnn.fp32_precision
    evaluator_for(module, data).cells(grids_for(module, len(data)))
    assert (weights_of(module).data, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == before
    assert precision == "ieee" or cudnn.allow_tf32
    assert module.training
