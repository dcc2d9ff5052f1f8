"""What a payout rule is given to value a round, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from contrib import dpvs
from contrib.meter import Grid, Meter
from contrib.payout_rule import MEMORY, Scores, Tally
from contrib.pots import Pots
from fl_core.aggregation import Aggregate
from fl_core.exact import Bools, Floats, Ints
from fl_core.tensorfile import Bytes
from fl_core.weights import Weights


@dataclass(frozen=True)
class History:
    """What scoring knows of the earlier rounds."""

    #: The last rows of the two matrices, [row, sample].
    judge: Bools
    confidence: Ints
    rounds: int = 0
    tally: Tally = field(default_factory=dict)
    #: As `public_models` gives them.
    earlier: Sequence[Weights] = ()
    #: What the rule left for itself in the last round.
    notes: Bytes | None = None
    #: And what the server's optimiser did.
    moments: Bytes | None = None

    @classmethod
    def empty(cls, samples: int) -> Self:
        return cls(np.zeros((0, samples), bool), np.zeros((0, samples), np.int64))


def public_models[Model](before: Sequence[Model], initial: Model, rounds: int) -> list[Model]:
    """Of the models `before` the base, newest first: the last few, and then the initial one."""
    return [*before[:MEMORY], *([initial] if rounds > MEMORY else [])]


@dataclass(frozen=True)
class SampleDraw:
    """The validation samples as one round's game sees them."""

    pots: Pots
    #: Each sample's probability of being evaluated, and whether it was drawn.
    chances: Floats
    drawn: Bools
    #: Each sample's confidence before this round; shards are balanced on it. Nothing measured after the
    #: seed is known may choose a sample's shard, or a coordinator could nudge samples into the ones it likes.
    confidence: Ints


@dataclass(frozen=True)
class RoundFacts:
    #: The admitted members, in the order of the aggregate's updates.
    names: Sequence[str]
    aggregate: Aggregate
    history: History
    seed: bytes
    draw: SampleDraw
    #: A game that prunes each coalition by itself adds its own rows.
    matrices: dpvs.Matrices
    #: The grid of the new model, whose first quantity is the loss, and its [quantity, sample].
    new_model: Grid
    new_cells: Ints
    #: Whether the rules score this round.
    scored: bool

    @property
    def loss(self) -> int:
        """The new model's, summed."""
        return self.draw.pots.summed(self.new_cells[0])


class Valuation(Protocol):
    @property
    def draws(self) -> Sequence[Bools]:
        """Each set of samples that DPVS drew."""

    @property
    def notes(self) -> bytes | None: ...

    def scores(self, update: int, member: str, kept: int, fedcm: int) -> Scores: ...

    def retotal(self, cells: Mapping[Grid, Ints]) -> Ints:
        """Each update's `Scores.row`, from other measurements of the same cells."""

    def book_values(self, final: Tally) -> Mapping[Grid, Floats]:
        """[coalition, sample]: about the part of the budget that each cell would move, if it were wrong by
        its distance from its sample's median plus the usual such distance."""


Valuer = Callable[[RoundFacts, Meter], Valuation]


class BadNotes(Exception):
    """The notes in a history are not of the form that the rule writes."""
