"""A seeded part of `make fairness`, on seeds that tuning did not use."""

import numpy as np
import pytest

from benchmarks.fairness.cases import CASES
from benchmarks.fairness.conduct import WITHOUT_DATA
from benchmarks.fairness.trials import Trial, run
from ledger.simulation.simulation import train
from tests.running import fashion_mnist, seeded_subset

SEED = 20


@pytest.fixture(autouse=True)
def _data(monkeypatch):
    monkeypatch.setenv("FASHION_MNIST", str(fashion_mnist()))


@pytest.mark.parametrize(
    "name",
    [
        *seeded_subset([name for name, case in CASES.items() if case.compared], 2),
        *(name for name, case in CASES.items() if not case.compared),
    ],
)
def test_each_case_meets_its_target(name):
    result = run(Trial(name, SEED))
    assert CASES[name].target.holds(result.paid, result.due), result.paid


@pytest.mark.parametrize(
    "attack",
    seeded_subset(
        [(name, conduct) for name in ("Fashion", "Fashion, skewed", "Digits") for conduct in WITHOUT_DATA], 10
    ),
    ids="-".join,
)
def test_a_member_without_useful_data_gets_next_to_nothing(attack):
    assert run(Trial(attack[0], SEED, attack[1])).paid[0] <= 2


def test_scaling_gains_little():
    assert run(Trial("Fashion", SEED, "scale")).paid[0] <= 22


def test_pay_follows_the_rounds_worked():
    late = run(Trial("Fashion", SEED, late=True))
    assert 0.6 <= late.paid[0] / late.by_rounds[0] <= 1.3
    assert run(Trial("Fashion", SEED, "quit")).paid[0] < 4


def test_no_honest_member_is_left_out_when_a_trained_model_is_tuned():
    assert run(Trial("Tuning a trained model", SEED)).paid.min() >= 12


def test_noisy_labels_are_paid_less_but_stay_paid_in_a_long_run(tmp_path):
    keys = {"partition": "nlss", "rounds": 100, "device": "cpu"}
    shares = np.array(list(train(tmp_path / "run", keys).accounts.shares().values()), float)
    assert 0.08 <= shares[-1] < shares[0]


@pytest.mark.parametrize("name", ["no signal, 0.2% positives", "no signal, 40 uneven classes"])
def test_learning_how_common_each_class_is_releases_nothing(name):
    assert run(Trial(name, SEED)).paid.sum() == 0


def test_members_with_different_classes_are_paid_though_the_loss_rises():
    paid = run(Trial("clusters, sole holder", SEED)).paid
    assert paid.sum() == pytest.approx(100)
    assert paid.min() > 15
