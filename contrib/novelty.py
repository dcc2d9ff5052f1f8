"""The new part of each update: what is left once everything that could be copied without data is taken out.

Anyone who sees the global models can repeat a past step, or stretch the weights, and both often lower the
loss. So each layer's change is projected off the span of the base and some earlier models, exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fl_core import exact
from fl_core.aggregation import Aggregate, Mixture, bound
from fl_core.exact import Floats, Ints
from fl_core.weights import Weights

#: How many models before the base count as public, besides the initial one.
MEMORY = 3
#: A vector that keeps less than this of its squared length lies in the span: the rest is float32's rounding.
_IN_SPAN = 2.0**-16


@dataclass(frozen=True, eq=False)
class NewParts(Mixture):
    """A mixture in which each update's change has lost its copied part before it is scaled.

    A coalition's outputs also lose what each member's part alone adds to their mean over the anchors,
    because favouring a class on every input takes no data either.
    """

    earlier: Sequence[Weights]
    #: [update, layer, vector]: the copied part, in multiples of each (base − earlier) and then of the base.
    copied: Floats
    anchors: Ints


def new_parts(aggregate: Aggregate, earlier: Sequence[Weights], anchors: Ints) -> NewParts:
    """Each part is cut to the median length and given its FedAvg weight. A mere copy has scales of zero."""
    base, updates = aggregate.mixture.base, aggregate.mixture.updates
    copied = np.zeros((len(updates), len(base.layout.layers), len(earlier) + 1))
    removed = np.zeros(copied.shape[:2])
    for index, layer in enumerate(base.layout.layers if updates else ()):
        copied[:, index], removed[:, index] = _project(_products(base, earlier, updates, layer))
    whole = exact.total(aggregate.squares)
    left = whole - exact.total(removed)
    new = left > whole * _IN_SPAN
    lengths = np.sqrt(np.where(new, left, 0))
    # The norm bound has had its say on the model, and must have it on the credit too.
    scales = aggregate.mixture.scales * (aggregate.portions * new)[:, None]
    scales[:, 0] *= bound(lengths * aggregate.mixture.scales[:, 0], 1)
    return NewParts(base, updates, scales, earlier, copied, anchors)


def _products(base: Weights, earlier: Sequence[Weights], updates: Sequence[Weights], layer: slice) -> Floats:
    """One layer's inner products: [public vectors and then changes, public vectors]."""
    count = len(earlier) + 1
    sums = [np.zeros((count + len(updates), count))]
    for run in exact.runs(layer):
        start = base.floats[run].astype(np.float64)
        public, row = np.stack([*(start - model.floats[run] for model in earlier), start]), []
        for vector in public:
            row.append(exact.dots(public, vector))
        for update in updates:
            row.append(exact.dots(public, update.floats[run] - start))
        sums.append(np.stack(row))
    return exact.total(np.stack(sums, axis=-1))


def _project(products: Floats) -> tuple[Floats, Floats]:
    """Each change's least-squares multiples of the public vectors, and the squared length that they explain.

    This is Gram-Schmidt on inner products. A vector that adds nothing to those before it is passed over.
    """
    count = products.shape[1]
    rows, made_of = products.copy(), np.eye(len(products), count)
    explained = np.zeros(len(products))
    for pivot in range(count):
        if (square := rows[pivot, pivot]) > products[pivot, pivot] * _IN_SPAN:
            later = slice(pivot + 1, None)
            multiples = rows[later, pivot] / square
            explained[later] += multiples * rows[later, pivot]
            made_of[later] -= multiples[:, None] * made_of[pivot]
            rows[later] -= multiples[:, None] * rows[pivot]
    return -made_of[count:], explained[count:]
