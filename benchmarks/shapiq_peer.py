"""shapiq's estimators, on tables of every coalition's worth."""

import warnings
from itertools import product

import numpy as np
import shapiq

from fl_core.exact import Floats

_BUDGETS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
_ESTIMATORS = (shapiq.KernelSHAP, shapiq.SVARM, shapiq.PermutationSamplingSV)


def cheapest(tables: Floats, distance: float) -> tuple[str, int]:
    """The estimator and the least budget whose mean cosine distance from the exact values is within this.

    `tables` is [round, coalition], where a coalition's bits are its members.
    """
    players = tables.shape[1].bit_length() - 1
    bits = 1 << np.arange(players)

    def direction(estimator: type, budget: int, trial: int) -> Floats:
        values = sum(
            estimator(n=players, pairing_trick=True, random_state=1000 * trial + number)
            .approximate(budget, lambda inside, table=table: table[np.atleast_2d(inside) @ bits])
            .get_n_order_values(1)
            for number, table in enumerate(tables)
        )
        return values / np.linalg.norm(values)

    with warnings.catch_warnings(action="ignore"):
        truth = direction(shapiq.KernelSHAP, 2**players, 0)
        for budget, estimator in product(_BUDGETS, _ESTIMATORS):
            if np.mean([1 - truth @ direction(estimator, budget, trial) for trial in range(5)]) <= distance:
                return estimator.__name__, budget
    return "enumeration", 2**players
