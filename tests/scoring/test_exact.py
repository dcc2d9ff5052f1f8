import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from cryptography.hazmat.primitives import hashes
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fl_core import exact
from tests.scoring.made_up import seed


def halving_sum(values):
    level = values + [0.0] * (2 ** math.ceil(math.log2(len(values))) - len(values))
    while len(level) > 1:
        level = [a + b for a, b in zip(level[: len(level) // 2], level[len(level) // 2 :], strict=True)]
    return level[0]


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=70))
def test_a_total_is_the_documented_tree_of_sums(values):
    assert exact.total(values) == halving_sum(values)
    assert exact.total(values) == pytest.approx(math.fsum(values), abs=1e-2)


def test_a_total_leaves_its_input_alone_and_takes_nothing():
    values = np.arange(10.0).reshape(2, 5)
    assert exact.total(values).tolist() == [10, 35]
    assert values.ravel().tolist() == list(range(10))
    assert exact.total(np.zeros((3, 0))).tolist() == [0, 0, 0]


@given(st.floats(-700, 700))
def test_exp_and_ln_are_correctly_rounded(x):
    with mpmath.workdps(80):
        assert exact.exp(x) == float(mpmath.exp(x))
        assert exact.ln(abs(x) + 1e-9) == float(mpmath.log(abs(x) + 1e-9))


def test_fixed_point_rounds_ties_to_even():
    assert exact.fixed([0.125, 0.375, -0.125, 0.2], 4).tolist() == [0, 2, 0, 1]


def test_an_integer_product_is_exact_or_refused():
    rng = np.random.default_rng(0)
    left, right = rng.integers(-(2**15), 2**15, (5, 300)), rng.integers(-(2**29), 2**29, (300, 7))
    assert (
        exact.integer_product(left, right).tolist() == (left.astype(object) @ right.astype(object)).tolist()
    )
    with pytest.raises(OverflowError):
        exact.integer_product(left * 4, right)


def test_draws_are_shake_256_and_each_has_its_own_bytes():
    shake = hashes.Hash(hashes.SHAKE256(24))
    shake.update(seed() + b"label")
    data = shake.finalize()
    expected = [Fraction(int.from_bytes(data[at : at + 8], "little") >> 11, 2**53) for at in (0, 8, 16)]
    assert exact.uniform(seed(), "label", 1000)[:3].tolist() == expected


def test_golden_vectors():
    """docs/replay.md gives these to other implementers."""
    assert exact.uniform(bytes(32), "a", 2).tolist() == [0.23788078416879643, 0.766471489784431]
    assert exact.permutation(bytes(32), "a", 6).tolist() == [0, 4, 5, 2, 1, 3]
    assert exact.normal(bytes(32), "a", 2).tolist() == [1.12109375, 0.3515625]
    assert exact.total([1e16, 1, -1e16, 1, 0.1]) == 2
    assert exact.softmax(np.array([0.0, 1.0])).tolist() == [0.2689414213699951, 0.7310585786300049]


def test_draws_have_their_distributions():
    assert stats.kstest(exact.uniform(seed(), "u", 5000), "uniform").pvalue > 0.01
    assert stats.kstest(exact.normal(seed(), "n", 5000), "norm").pvalue > 0.01


def test_the_median_is_the_lower_one_of_the_positive_values():
    assert exact.median(np.array([0, 4, 0, 1, 3, 2.0])) == 2
    assert exact.median(np.zeros(3)) == 0
