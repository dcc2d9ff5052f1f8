"""The fairness targets on one quick setting. `make fairness` measures them on more."""

from functools import cache

import numpy as np
import pytest

from benchmarks.fairness import NO_DATA, Job
from benchmarks.hard_cases import shares_in
from benchmarks.runs import trained
from tests.running import seeded_subset


@cache
def points(case, conduct=""):
    """Client 1 is the one that misbehaves."""
    with trained(Job("digits", "mlp", 0, case, conduct).keys() | {"device": "cpu"}) as run:
        shares = run.chain.accounts.shares()
    return np.array([100 * float(shares[name]) for name in sorted(shares)])


def test_equal_clients_get_equal_shares():
    assert np.abs(points("equal") - 20).max() <= 2
    assert np.abs(points("half") - 10).max() <= 4


@pytest.mark.parametrize("case", ["skewed", "apart"])
def test_holders_of_different_classes_are_all_paid(case):
    assert points(case).min() >= 10


def test_more_data_and_cleaner_labels_are_paid_more():
    assert (np.diff(points("sizes")) > 0).all()
    clean, noisy, noisiest = np.split(points("labels"), [2, 4])
    assert clean.mean() > noisy.mean() > noisiest[0]
    assert noisy.min() >= clean.max() / 2


@pytest.mark.parametrize(
    "attack",
    seeded_subset([(case, conduct) for case in ("equal", "skewed") for conduct in NO_DATA], 8),
    ids="-".join,
)
def test_a_client_without_useful_data_gets_next_to_nothing(attack):
    assert points(*attack)[0] <= 2


def test_scaling_and_splitting_gain_little():
    assert points("equal", "scale")[0] <= points("equal")[0] + 2
    assert points("equal", "split")[:2].sum() <= points("equal")[0] + 2


def test_pay_follows_the_rounds_worked():
    assert points("equal", "quit")[0] < 4 < 7 < points("equal", "late")[0] < 14


def test_equal_clients_stay_equal_in_a_long_run():
    assert np.abs(shares_in("Equal clients, 100 rounds", 0) - 20).max() <= 2


def test_no_honest_client_is_left_out_when_a_trained_model_is_tuned():
    assert shares_in("Equal clients tune a trained model", 1).min() >= 10


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_earn_nothing_on_two_classes(seed):
    assert shares_in("Two classes; client 1 has random labels", seed)[0] <= 2


def test_sabotage_forfeits_what_honest_work_had_earned():
    assert points("equal", "sabotage")[0] <= 2


def test_a_small_client_that_misses_the_first_round_is_paid():
    assert shares_in("Two classes (breast cancer), half of ten clients each round", 0).min() >= 5
