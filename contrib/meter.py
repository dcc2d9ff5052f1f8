"""The one door through which scoring sees anything that a forward pass produced.

A *cell* is one validation sample run through one coalition's model. Scoring is an exact function of the
integers that a meter returns, so it can be replayed from a record of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from fl_core.aggregation import Mixture
from fl_core.exact import Bools, Floats, Ints
from fl_core.weights import Weights

#: Measurements are whole multiples of 1/UNIT. A judge bit is 0 or UNIT.
UNIT = 2**20
MAX_RATIO = 1024
MAX_MARGIN = 16
MAX_GAIN = 16
#: The part by which `sharpening` scales the outputs, and the amount by which a `Shift` raises them.
NUDGE = 1 / 16


class Shift(NamedTuple):
    """The gain from raising one class's output, or those of several rare ones."""

    pot: int


@dataclass(frozen=True)
class Logit:
    """The output for one label."""

    label: int


@dataclass(frozen=True, eq=False)
class Swapped:
    """The loss under the label of each sample's partner."""

    partners: Ints

    def __str__(self) -> str:
        return "swapped loss"


#: `predicted` is a class's number, not in units. The last three, and a `Shift`, are measured on `Probes`.
#: A gain is a fall in the loss, to first order.
Quantity = (
    Literal["loss", "judge", "confidence", "margin", "predicted", "dice", "move", "gain", "sharpening"]
    | Logit
    | Shift
    | Swapped
)

#: How far a recorded value may lie from the true one, in units. The format fixes these.
TOLERANCE = {
    "loss": 512,
    "judge": 0,
    "confidence": 256,
    "margin": 512,
    "predicted": 0,
    "dice": 256,
    "gain": 512,
}
RATIO_TOLERANCE = 2


def kind_of(quantity: Quantity) -> str:
    """The quantity whose tolerance and storage it has."""
    if isinstance(quantity, Logit):
        return "margin"
    if isinstance(quantity, Swapped):
        return "loss"
    return quantity if isinstance(quantity, str) and quantity in TOLERANCE else "gain"


@dataclass(frozen=True, eq=False)
class Probes(Mixture):
    """Short steps from the base, each measured by how it changes the base's outputs."""

    #: The `Shift` that raises each of a position's outputs.
    pots: Ints
    #: Those of a position's outputs that slopes leave out.
    absent: Ints
    #: Whether the change is the outputs' derivative along the step, which one backward pass gives for all.
    first_order: bool = False


@dataclass(frozen=True, eq=False)
class Grid:
    """Some quantities of every cell of some coalitions on some samples."""

    mixture: Mixture
    #: [coalition, update]: each coalition's λ.
    mix: Floats
    samples: Ints
    quantities: tuple[Quantity, ...]
    #: [coalition, sample]: if given, only these cells are measured, and the others read zero.
    wanted: Bools | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.quantities), len(self.mix), len(self.samples)

    @cached_property
    def places(self) -> Ints | slice:
        """Where the measured cells lie, counting along each coalition's samples in turn."""
        return slice(None) if self.wanted is None else np.flatnonzero(self.wanted)

    @property
    def samples_used(self) -> Ints:
        return self.samples if self.wanted is None else self.samples[self.wanted.any(axis=0)]

    @property
    def size(self) -> int:
        return len(self.mix) * len(self.samples) if isinstance(self.places, slice) else len(self.places)

    def part(self, rows: slice, columns: slice | Bools) -> "Grid":
        wanted = None if self.wanted is None else self.wanted[rows, columns]
        return replace(self, mix=self.mix[rows], samples=self.samples[columns], wanted=wanted)

    def measured(self, cells: Ints) -> Ints:
        """From an array of the grid's shape to [quantity, measured cell]."""
        return cells.reshape(len(cells), -1)[:, self.places]

    def laid_out(self, measured: Ints) -> Ints:
        """The reverse of `measured`."""
        if self.wanted is None:
            return measured.reshape(len(measured), *self.shape[1:])
        cells = np.zeros((len(measured), self.wanted.size), measured.dtype)
        cells[:, self.places] = measured
        return cells.reshape(len(measured), *self.shape[1:])


class Meter(Protocol):
    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        """One array of `grid.shape` for each grid."""

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        """[update, layer]: FedCM's ⟨L(Δ_k), L(Δ)⟩ / ⟨L(Δ), L(Δ)⟩, where Δ is `model` less the base."""
