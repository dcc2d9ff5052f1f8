"""Several cards, small ones and unusable ones. These are always stand-ins."""

import numpy as np
import pytest
import torch
from torch import nn

from contrib.meter import Grid, Probes
from contrib.scorer import Scorer
from fl_core.aggregation import Mixture
from fl_core.devices import choose_device
from fl_core.errors import InputError
from fl_core.models import build_model
from fl_core.rules import TrainingRules
from fl_core.tasks import Classification
from fl_core.training import Trainer
from tests.running import ledger
from tests.scoring.made_up import evaluator_for, merged, moved, samples_for, shaken, small_mlp, weights_of
from tests.standin import Card, cards

pytestmark = pytest.mark.filterwarnings("error:the fast evaluator disagrees")
CUDA, MIB = torch.device("cuda", 0), 1 / 1024


@pytest.mark.parametrize(
    ("name", "kernels", "chosen"),
    [
        ("auto", [True, True], "cuda:0"),
        ("Auto", [False, True], "cuda:1"),
        ("auto", [False], "cpu"),
        ("CPU", [True], "cpu"),
        ("CUDA", [False, True], "cuda:1"),
        ("Cuda:1", [True, True], "cuda:1"),
    ],
)
def test_the_device_is_the_one_named_or_the_first_that_works(name, kernels, chosen):
    with cards(*(Card(kernels=each) for each in kernels)):
        assert str(choose_device(name)) == chosen


@pytest.mark.parametrize(
    ("name", "kernels", "cause"),
    [
        *(
            (name, [True], "unknown device")
            for name in ("gpu", "mps", "", "cuda:", "cuda:-1", "cpu:0", "cuda:0\n")
        ),
        ("cuda:1", [True], "finds only 1"),
        ("cuda", [False], "no kernel image"),
        ("cuda:0", [False, True], "no kernel image"),
    ],
)
def test_a_device_that_cannot_be_used_is_an_error(name, kernels, cause):
    with cards(*(Card(kernels=each) for each in kernels)), pytest.raises(InputError, match=cause):
        choose_device(name)


def test_without_a_card_only_auto_falls_back(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert str(choose_device()) == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        choose_device("cuda:0")


def test_a_run_on_card_1_leaves_card_0_alone(tmp_path):
    options = ("--clients", 2, "--rounds", 1, "--train-samples", 100, "--device", "cuda:1")
    with cards(first := Card(), second := Card()):
        assert ledger("train", *options, "--out", tmp_path / "run").status == 0
        assert ledger("verify", tmp_path / "run", "--device", "cuda:1").status == 0
    assert first.peak == 0 < second.peak


def test_the_seed_reaches_card_1():
    module, data = nn.Sequential(nn.Dropout(), nn.Linear(6, 3)), samples_for((6,))
    with cards(Card(), Card()):
        trainer = Trainer(module, Classification(3), TrainingRules(), torch.device("cuda", 1))
        first = trainer.train(weights_of(module), trainer.place(data), 0)
        torch.rand(1, device="cuda:1")
        assert trainer.train(weights_of(module), trainer.place(data), 0).data == first.data


@pytest.mark.parametrize("precise", [False, pytest.param(True, marks=pytest.mark.full)])
def test_resnet18s_coalitions_of_ten_clients_fit_4_gib(precise):
    module, data = build_model("resnet18", (3, 32, 32), 3), samples_for((3, 32, 32), 3)
    base = weights_of(module)
    mixture = Mixture(base, [moved(base, np.float32(1e-5))] * 10, np.ones((10, 2)))
    grid = Grid(mixture, np.random.default_rng(0).random((128, 10)) / 10, np.arange(1), ("loss",))
    with cards(card := Card(4)):
        evaluator = evaluator_for(module, data, CUDA)
        losses = evaluator.precisely(grid, np.ones((128, 1), bool)) if precise else evaluator.cells([grid])[0]
    assert (np.ptp(losses) > 0, evaluator.is_rewritten, card.refusals) == (True, True, 0)


@pytest.mark.full
def test_a_run_of_resnet18_with_ten_clients_fits_4_gib(tmp_path):
    options = "--model resnet18 --clients 10 --rounds 1 --train-samples 400 --validation-samples 64"
    with cards(card := Card(4)):
        assert ledger("train", *options.split(), "--out", tmp_path / "run").status == 0
    assert (card.peak > 2**29, card.refusals) == (True, 0)
    assert ledger("verify", tmp_path / "run", "--device", "cpu").status == 0


class Wide(nn.Module):
    """It cannot be traced, so the evaluator does not know that a sample takes 32 KiB on its way."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.last(self.first(x).repeat(1, 1024).view(len(x), -1, 8).amax(1))


def a_round_of(module, samples):
    base = weights_of(module)
    mixture = merged(base, [shaken(base, 0), shaken(base, 1)]).mixture
    probes = Probes(base, mixture.updates, mixture.scales, np.arange(3), np.zeros(0, int))
    return [
        Grid(probes, np.eye(2), np.arange(samples), ("gain",)),
        Grid(mixture, np.tri(2) / 2, np.arange(samples), ("loss",)),
    ]


def test_batches_shrink_until_they_fit():
    module, data = Wide(), samples_for((6,), 300)
    grids = a_round_of(module, len(data))
    with cards(card := Card(2 * MIB)):
        found = evaluator_for(module, data, CUDA).cells(grids)
    assert card.refusals > 0
    np.testing.assert_allclose(found, evaluator_for(module, data).cells(grids), atol=4, rtol=0)


def test_a_full_card_during_the_trial_of_the_fast_path_does_not_cost_it(monkeypatch):
    module, data, trace = small_mlp(), samples_for((6,)), torch.fx.symbolic_trace

    def full_once(_):
        monkeypatch.setattr(torch.fx, "symbolic_trace", trace)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.fx, "symbolic_trace", full_once)
    (evaluator := evaluator_for(module, data)).cells(a_round_of(module, len(data)))
    assert evaluator.is_rewritten


@pytest.mark.parametrize(
    ("mib", "work"), [(1 / 1024, "hold the validation set"), (1 / 32, "score this model")]
)
def test_a_card_that_is_too_small_to_score_says_so(mib, work):
    module, data = Wide(), samples_for((6,))
    with cards(Card(mib * MIB)), pytest.raises(InputError, match=f"{work}.*--device cpu"):
        evaluator_for(module, data, CUDA).cells(a_round_of(module, len(data)))


def test_a_card_that_is_too_small_to_train_says_so():
    module, data = Wide(), samples_for((6,))
    with cards(Card(MIB / 4)):
        trainer = Trainer(module, Classification(3), TrainingRules(), CUDA)
        with pytest.raises(InputError, match=r"train this model.*--device cpu"):
            trainer.train(weights_of(module), trainer.place(data), 0)


def test_more_members_make_scoring_wait_for_the_card_no_more_often(monkeypatch):
    def waits(members):
        base, counted = weights_of(module := small_mlp()), []
        updates = {str(at): shaken(base, at) for at in range(members)}
        with cards(Card()):
            scorer = Scorer(module, Classification(3), samples_for((6,)), 2, device="cuda")
            scorer.play(updates, dict.fromkeys(updates, 10))
            monkeypatch.setattr("tests.standin._Driver.wait", lambda _, why: counted.append(why))
            scorer.play(updates, dict.fromkeys(updates, 10))
        return len(counted)

    assert 0 < waits(12) == waits(3) < 16
