"""What a payout rule is: what it records, how that becomes shares, and how it is measured and explained.

Only the first two are needed to check a chain, so a rule loads the others when they are asked for.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from fl_core.exact import Floats
from fl_core.schema import Record

if TYPE_CHECKING:
    from contrib.meter import Quantity
    from contrib.pots import Pots
    from contrib.valuation import Valuer

#: How many models before the base count as public, besides the initial one.
MEMORY = 3

Score = Annotated[int, Field(gt=-(2**62), lt=2**62)]


class Scores(Record, ABC):
    """What a round records of one admitted update, in score units. Each rule adds its own fields."""

    member: Annotated[str, Field(max_length=64)]
    #: What the norm bound left of the update.
    kept: Score
    #: FedCM's impact after this round.
    fedcm: Score

    @property
    @abstractmethod
    def row(self) -> list[int]:
        """What it adds to its member's totals."""

    @property
    @abstractmethod
    def values(self) -> list[float]:
        """The round's Shapley value, for people: on each pot, if the rule values them apart."""

    @property
    def value(self) -> float:
        return sum(self.values) / len(self.values)

    @property
    def has_diverged(self) -> bool:
        """Whether the rule found that training diverged in this round."""
        return False

    @property
    def variances(self) -> list[int]:
        """What it adds to the squared errors from which the rule works out a share's margin."""
        return []


class Account(NamedTuple):
    """A member's running scores, from its first admitted update on."""

    totals: list[int]
    variances: list[int]
    impact: int
    #: The sample count that it was last enrolled with.
    samples: int


#: In the order of each member's first admitted update.
Tally = Mapping[str, Account]


class Shares(NamedTuple):
    #: For each member of the tally. They add up to 1, or to nothing.
    parts: Floats
    #: How much of the reward was earned at all, from 0 to 1.
    earned: float


class Step(NamedTuple):
    text: str
    #: The member's share once this step is taken.
    share: float


class Cause(NamedTuple):
    #: What it adds to the member's share.
    effect: float
    #: It reads on from "because".
    clause: str
    #: Whether it cuts every member's share alike.
    common: bool = False


class Range(NamedTuple):
    """Where evidence lets a member's part lie, and what lies in it."""

    low: float
    high: float
    evidence: float
    claim: float
    part: float


class Explanation(NamedTuple):
    #: For programs.
    figures: Mapping[str, Any]
    #: From an equal part among the members that have scores, to this member's share.
    steps: Sequence[Step] = ()
    #: What sets its share apart from an equal part. A share of nothing has one cause, and advice.
    causes: Sequence[Cause] = ()
    advice: str = ""
    range: Range | None = None
    #: Further labelled lines, and the meanings of the rule's own words.
    lines: Sequence[tuple[str, str]] = ()
    terms: Sequence[tuple[str, str]] = ()


class PayoutRule(ABC):
    #: The most updates that it can score in a round, if it has a limit of its own.
    most_players: int | None = None
    has_shapley = True

    @abstractmethod
    def fits(self, scores: Scores) -> bool:
        """Whether these are of the kind and the size that it records."""

    @abstractmethod
    def shares(self, tally: Tally) -> Shares: ...

    @abstractmethod
    def errors(self, tally: Tally) -> Floats:
        """Each share's standard error. No payment depends on it."""

    @abstractmethod
    def counted(self, scores: Sequence[Scores], samples: Sequence[int]) -> list[float]:
        """For each of a round's updates, the part of a full round that its effect earned."""

    @abstractmethod
    def valuer(self, planned_rounds: int) -> "Valuer":
        """What it measures in a round, and how a spot audit weighs that."""

    def asks(self, pots: "Pots") -> tuple["Quantity", ...]:
        """What else it needs to have measured of each round's new model."""
        return ()

    def resolution(self, labels: Sequence[int]) -> str | None:
        """How finely a validation set with so many samples of each class can tell members apart."""
        return None

    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def explain(self, tally: Tally, members: Iterable[str], pots: Sequence[str]) -> list[Explanation]:
        """For each of these members, also one that has no scores. `pots` are names, if there are any."""


def credit(tally: dict[str, Account], scores: Iterable[Scores], samples: Mapping[str, int]) -> None:
    for entry in scores:
        totals, variances = entry.row, entry.variances
        if old := tally.get(entry.member):
            totals, variances = added(old.totals, totals), added(old.variances, variances)
        tally[entry.member] = Account(totals, variances, entry.fedcm, samples[entry.member])


def added(one: Sequence[int], other: Sequence[int]) -> list[int]:
    """In Python's integers, which a hostile ledger cannot overflow."""
    return list(map(operator.add, one, other))


def totals_of(tally: Tally, width: int) -> Floats:
    """[member, column], in score units."""
    return np.array([account.totals for account in tally.values()], np.float64).reshape(len(tally), width)
