from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core.errors import InputError
from fl_core.partitions import Partition, partition
from fl_core.samples import Samples


def numbered(count):
    """Sample i has the value 100·i, so it can be told apart even under noise."""
    return Samples(100 * np.arange(count, dtype="f4")[:, None], np.arange(count) % 10)


def origins(shard):
    return np.rint(shard.x[:, 0] / 100).astype(int)


@given(st.sampled_from(get_args(Partition)), st.integers(1, 30), st.integers(60, 200), st.integers(0, 9))
def test_every_sample_goes_to_one_client_and_each_has_two(scheme, clients, count, seed):
    data = numbered(count)
    shards = partition(data, scheme, clients, seed=seed, alpha=0.05)
    assert sorted(np.concatenate([origins(shard) for shard in shards])) == list(range(count))
    assert len(shards) == clients
    assert min(map(len, shards)) >= 2
    assert data.digest() == numbered(count).digest()


def test_sizes():
    data = numbered(1000)
    assert list(map(len, partition(data, "sdss", 5))) == [200] * 5
    assert list(map(len, partition(data, "sdds", 5))) == [100, 150, 200, 250, 300]
    assert list(map(len, partition(data, "sdds", 2, sizes=[1, 9]))) == [100, 900]


def test_ddss_gives_each_client_mostly_its_own_classes():
    for client, shard in enumerate(partition(numbered(1000), "ddss", 5)):
        assert (len(shard), np.mean(shard.y // 2 == client)) == (200, 0.8)


def test_noise_rises_in_three_steps():
    levels, data = np.array([0, 0, 0.15, 0.15, 0.3]), numbered(10000)
    blurred = [np.std(shard.x[:, 0] - 100 * origins(shard)) for shard in partition(data, "nfss", 5)]
    wrong = [np.mean(shard.y != origins(shard) % 10) for shard in partition(data, "nlss", 5)]
    np.testing.assert_allclose(blurred, levels, atol=0.02)
    np.testing.assert_allclose(wrong, 0.9 * levels, atol=0.02)


def test_a_smaller_alpha_is_more_skewed():
    def skew(alpha):
        shards = partition(numbered(2000), "dirichlet", 5, alpha=alpha)
        return np.mean([np.bincount(shard.y).max() / len(shard) for shard in shards])

    assert skew(0.05) > 0.3 > 0.15 > skew(100)


def test_too_few_samples():
    with pytest.raises(InputError, match="too few for 6 clients"):
        partition(numbered(11), "sdss", 6)
