"""The one door through which scoring sees anything that a forward pass produced.

A *cell* is one validation sample run through one coalition's model. Scoring is an exact function of the
integers that a meter returns, so it can be replayed from a record of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from fl_core.aggregation import Mixture
from fl_core.exact import Floats, Ints
from fl_core.weights import Weights

#: Measurements are whole multiples of 1/UNIT. A judge bit is 0 or UNIT.
UNIT = 2**20
MAX_RATIO = 1024

Quantity = Literal["loss", "judge", "confidence"]

#: How far a recorded value may lie from the true one, in units. The format fixes these.
TOLERANCE: dict[Quantity, int] = {"loss": 512, "judge": 0, "confidence": 256}
RATIO_TOLERANCE = 2


@dataclass(frozen=True, eq=False)
class Grid:
    """Some quantities of every cell of some coalitions on some samples."""

    mixture: Mixture
    #: [coalition, update]: each coalition's λ.
    mix: Floats
    samples: Ints
    quantities: tuple[Quantity, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.quantities), len(self.mix), len(self.samples)


class Meter(Protocol):
    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        """One array of `grid.shape` for each grid."""

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        """[update, layer]: FedCM's ⟨L(Δ_k), L(Δ)⟩ / ⟨L(Δ), L(Δ)⟩, where Δ is `model` less the base."""
