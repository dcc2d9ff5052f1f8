"""Probes to first order, against PyTorch's forward-mode derivative in float64."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call, jvp
from torch.nn import functional

from contrib.evaluator import first_order
from contrib.evaluator.derivatives import suits
from contrib.meter import UNIT, Grid, Probes, Shift
from fl_core.modules import state_dict
from tests.scoring.made_up import CPU, evaluator_for, moved, samples_for, shaken, weights_of

pytestmark = pytest.mark.filterwarnings("error:the fast evaluator disagrees")
SHAPE = (5, 4)


class Tuned(nn.Module):
    """One layer is called twice on a sequence, and written to. The last sees one row for each sample."""

    def __init__(self, activation=functional.gelu, order=lambda x: x):
        super().__init__()
        self.first, self.twice, self.last = nn.Linear(4, 6), nn.Linear(6, 6, bias=False), nn.Linear(6, 3)
        self.activation, self.order = activation, order

    def forward(self, x):
        hidden = self.order(self.activation(self.first(x)))
        hidden = self.twice(self.activation(self.twice(hidden).mul_(2)))
        return self.last(self.order(hidden).mean(1))


def grids_for(module, data, *more):
    base = weights_of(module)
    updates = [shaken(base, 0, 0.1), shaken(base, 1, 0.3), *more]
    scales = np.array([[0.5, 0], [0.2, 0], [1e-40, 0]])[: len(updates)]
    probes = Probes(base, updates, scales, np.arange(3), np.zeros(0, int), first_order=True)
    chosen, mix = np.arange(len(data))[::-1][:-3].copy(), np.diag([1.0, 2, 1][: len(updates)])
    steps = Grid(probes, mix, chosen, ("gain",))
    return [
        Grid(probes, mix, chosen[:4], ("move",)),
        Grid(probes, 0 * mix[:1], chosen, (Shift(1), "sharpening")),
        steps,
        replace(steps, wanted=np.random.default_rng(0).random(steps.shape[1:]) < 0.3),
    ]


def expected(module, data, grid):
    model, probes = copy.deepcopy(module).double(), grid.mixture
    base, *ends = (
        {name: each.double() for name, each in state_dict(weights, CPU).items()}
        for weights in (probes.base, *probes.updates)
    )
    x, y, rows = torch.tensor(data.x[grid.samples]).double(), torch.tensor(data.y[grid.samples]), []
    for mix in grid.mix * probes.scales[:, 0]:
        step = {
            name: sum(part * (end[name] - base[name]) for part, end in zip(mix, ends, strict=True))
            for name in base
        }
        outputs, change = jvp(lambda state: functional_call(model, state, (x,)), (base,), (step,))
        slope = functional.one_hot(y, 3) - outputs.softmax(1)
        gain = (slope * change).sum(1)
        found = {"gain": gain, "move": gain.abs() / slope.abs().sum(1), Shift(1): slope[:, 1] / 16}
        found["sharpening"] = (slope * outputs).sum(1) / 16
        rows.append(torch.stack([found[name] for name in grid.quantities]))
    return torch.stack(rows, 1).numpy() * UNIT * (1 if grid.wanted is None else grid.wanted)


def assert_true(cells, module, data, grids):
    for found, grid in zip(cells, grids, strict=True):
        assert np.abs(found).max() > 1000
        np.testing.assert_allclose(found, expected(module, data, grid), atol=4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_backward_pass_gives_every_direction(device):
    torch.manual_seed(0)
    module, data = Tuned(), samples_for(SHAPE, 70)
    grids = grids_for(module, data, moved(weights_of(module), 3e38))
    evaluator = evaluator_for(module, data, torch.device(device))
    assert_true(evaluator.cells(grids), module, data, grids)
    precise = evaluator.precisely(grids[2], grids[3].wanted)
    np.testing.assert_allclose(precise, grids[3].measured(expected(module, data, grids[3])), atol=1)


def test_a_fault_is_noticed_and_each_samples_own_gradient_takes_over(monkeypatch):
    def stretched(*arguments, true=first_order.by_layer):
        outputs, rates = true(*arguments)
        return outputs, rates * 1.05

    torch.manual_seed(0)
    module, data = Tuned(), samples_for(SHAPE, 20)
    grids = grids_for(module, data)
    monkeypatch.setattr(first_order, "by_layer", stretched)
    with pytest.warns(RuntimeWarning, match="the fast evaluator disagrees"):
        cells = evaluator_for(module, data).cells(grids)
    assert_true(cells, module, data, grids)


def frozen(module, layer="first"):
    module.get_submodule(layer).requires_grad_(False)
    return module


MODELS = {
    "smooth": (lambda: frozen(Tuned()), True),
    "a kink before all that moves": (lambda: frozen(frozen(Tuned(torch.relu)), "twice"), True),
    "nothing frozen": (Tuned, False),
    "a kink": (lambda: frozen(Tuned(torch.relu)), False),
    "samples along another axis": (lambda: frozen(Tuned(order=lambda x: x.transpose(0, 1))), False),
    "another kind of layer": (lambda: frozen(nn.Sequential(Tuned(), nn.LayerNorm(3)), "0"), False),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_chosen_only_where_it_is_right(name):
    torch.manual_seed(0)
    build, wanted = MODELS[name]
    assert suits(build(), torch.randn(3, *SHAPE)) == wanted
