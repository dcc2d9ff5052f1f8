"""What the model's own losses say: whether it has learnt anything, which releases the budget."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from contrib.evidence.findings import ramp
from contrib.meter import UNIT
from contrib.pots import Pots
from fl_core import exact
from fl_core.exact import Floats, Ints

# Each pair is the start and the end of a ramp.
_IMPROVED, _MUCH_IMPROVED = (0, 0.002), (0.2, 0.25)
#: Of the summed loss below a blind model's. Luck gives the first less than once in a thousand times.
_BEYOND_LUCK = 7, 10
#: Of the skill: the labels have some signal; and the model has surely found it.
_SOME_SKILL, _SURE_SKILL = (2.5, 3.5), (5, 7)
#: Of the loss's fall below a blind model's. A model that is as good as that needs much less skill.
_NEAR_BLIND = -0.05, 0
#: Of the first model's loss over a blind one's: it knew nothing.
_FRESH = 0.98, 1
#: In measurement units. Smaller gaps between two losses are mostly rounding.
_LEAST_GAP = 64
#: Training has diverged if the median update is over so many times the weights' length, while the loss is
#: above that part of the first model's.
_BLOWN_UP = (1, 0.95), (3, 0.8)
#: It has also diverged if the mean loss is this much above twice the first model's.
_FAR_WORSE = 0.1


@dataclass(frozen=True)
class Learning:
    pots: Pots
    #: The summed losses of the initial model and of the new one.
    first: int
    loss: int
    #: In standard errors, how much better the new model fits each sample's own label than its partner's.
    #: A model that knows only how common each label is has none, however well or badly it knows that.
    skill: float

    @classmethod
    def of(cls, pots: Pots, first: int, new_model: Ints) -> Self:
        """`new_model` is [quantity, sample]. With a blind loss, its last row has the swapped losses."""
        losses, skill = new_model[0].astype(np.int64), 0.0
        if pots.blind_loss:
            worse = new_model[-1] - losses
            gaps = (worse + worse[pots.partners]).astype(np.float64)  # each pair counts twice
            skill = float(gaps.sum() / np.sqrt(2 * exact.dots(gaps, gaps) + len(gaps) * _LEAST_GAP**2))
        return cls(pots, first, pots.summed(losses), skill)

    def has_diverged(self, reach: float) -> bool:
        """`reach` is the median update's length over that of the weights."""
        far_worse = self.loss > 2 * self.first + _FAR_WORSE * UNIT * len(self.pots.of_sample)
        return far_worse or any(reach > times and self.loss > part * self.first for times, part in _BLOWN_UP)

    @property
    def improved(self) -> Floats:
        """Members with different classes can give a model skill while its loss rises."""
        if not (blind := self._blind):
            return self._fall(*_IMPROVED)
        skilled = np.minimum(ramp(self.first / blind, *_FRESH), ramp(self.skill, *_SURE_SKILL))
        return np.maximum(np.minimum(self._fall(*_IMPROVED), self._sees), skilled)

    @property
    def much_improved(self) -> Floats:
        return np.minimum(self._fall(*_MUCH_IMPROVED), self._sees)

    @property
    def far_beyond_blind(self) -> Floats:
        """The probes can miss what a model learns within a round or two."""
        least = min(self.first, self._blind)
        much = ramp((least - self.loss) / max(least, 1), *_MUCH_IMPROVED)
        return np.minimum(much, ramp((least - self.loss) / UNIT * self.pots.nats, *_BEYOND_LUCK))

    @property
    def _blind(self) -> float:
        return (self.pots.blind_loss or 0) * UNIT * len(self.pots.of_sample)

    @property
    def _sees(self) -> Floats:
        """A loss also falls when a model learns how common each label is, which takes no inputs."""
        if not (blind := self._blind):
            return np.ones(())
        nearness = ramp((blind - self.loss) / blind, *_NEAR_BLIND)
        return ramp(self.skill + _SOME_SKILL[0] * nearness, *_SOME_SKILL)

    def _fall(self, start: float, end: float) -> Floats:
        return ramp((self.first - self.loss) / max(self.first, 1), start, end)
