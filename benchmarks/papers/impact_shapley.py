"""The FedCM paper's own baseline (its eqs. 5 and 6): Shapley values of impact, by sampling permutations.

The paper does not say what a set of clients' impact is. Here it is eq. 4 for the one update that attention
makes of theirs. The sum of their own impacts would not do: its Shapley values are FedCM's impacts again.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from fl_core.aggregation import Aggregate
from fl_core.exact import Floats
from fl_core.modules import upload
from fl_core.weights import Weights


def impact_shapley(
    merged: Aggregate, step: float, orders: Iterable[Sequence[int]], device: torch.device
) -> Floats:
    """Each client's mean marginal impact in one round, over these orders of joining."""
    mixture, values = merged.mixture, np.zeros(len(merged.mixture.updates))
    joins = torch.tensor(np.array(list(orders)), device=device)
    for layer, attention in zip(mixture.base.layout.layers, merged.attention.T, strict=True):
        overall = _damped(_change(merged.model, mixture.base, layer, device))
        if not overall.any():
            continue
        changes = torch.stack([_change(update, mixture.base, layer, device) for update in mixture.updates])
        pulls = torch.tensor(attention, device=device).clamp(min=1e-30).float()
        for order in joins:
            joined = (changes[order] * pulls[order, None]).cumsum(0) / pulls[order].cumsum(0)[:, None]
            impacts = (_damped(joined) @ overall / (overall @ overall)).cpu().numpy()
            values[order.cpu().numpy()] += np.diff(impacts, prepend=0)
    return step * values / (len(joins) * merged.attention.shape[1])


def _change(weights: Weights, base: Weights, layer: slice, device: torch.device) -> Tensor:
    return upload(weights.floats[layer], device) - upload(base.floats[layer], device)


def _damped(change: Tensor) -> Tensor:
    return change.abs().log1p_().copysign_(change)
