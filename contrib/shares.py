"""From the members' running scores to their shares of the reward, in exact arithmetic."""

from dataclasses import dataclass

import numpy as np

from contrib.rules import SCORE_UNIT
from fl_core import exact
from fl_core.exact import Floats

#: A pot whose positive totals add up to less than this shrinks, so that rounding cannot decide a whole pot.
POT_FLOOR = SCORE_UNIT // 50
#: Harm to a class counts against a member at this rate. In full, it would leave nothing to honest members
#: with different classes, who always pull against each other.
_HARM = 0.75
#: A member's par is at least this part of its work, so that chance cannot decide a late joiner's pay.
_LEAST_PAR = 1 / 8
_TRIALS = 256


@dataclass(frozen=True)
class Split:
    """Apart from `pots`, each array has one value for each member, and adds up to 1 or to nothing."""

    #: [member, pot]: each member's part of each pot.
    pots: Floats
    #: The member's share of the Shapley credit, and of the work.
    merit: Floats
    work: Floats
    #: The share of the credit that an average member of its size would have from the same rounds.
    par: Floats
    parts: Floats
    #: How much of the reward was earned at all: less than all of it only if the model barely improved.
    earned: float
    #: All members' credit after harm is taken off, in pots.
    drawn: float


def split(totals: Floats) -> Split:
    """`totals` has a row for each member: work, par and the Shapley value on each pot, in score units.

    Half of a share follows work and half follows merit, but never beyond twice what merit alone would give.
    Where no work is recorded, as in the papers' game, merit alone decides.
    """
    gains, harms = np.maximum(totals[:, 2:], 0), np.maximum(-totals[:, 2:], 0)
    sizes = np.maximum(exact.total(gains.T), POT_FLOOR)
    pots = gains / sizes
    drawn = np.maximum(exact.total(pots - _HARM * (harms / np.maximum(exact.total(harms.T), sizes))), 0)
    in_all = float(exact.total(drawn))
    earned = min(float(exact.total(exact.total(gains))) / POT_FLOOR, 4 * in_all, 1.0)
    merit, work, par = (_normalised(np.maximum(values, 0)) for values in (drawn, *totals.T[:2]))
    par = np.maximum(par, work * _LEAST_PAR)
    deserved = merit * np.divide(work, par, out=np.zeros_like(par), where=par > 0)
    parts = _normalised(np.minimum((work + deserved) / 2, 2 * deserved)) if work.any() else merit
    return Split(pots, merit, work, par, parts, earned if parts.any() else 0.0, in_all)


def leverage(totals: Floats) -> Floats:
    """[member, pot]: about how much of the budget one score unit more or less would move."""
    result, gains = split(totals), np.maximum(totals[:, 2:], 0)
    sizes = np.maximum(exact.total(gains.T), POT_FLOOR)
    slopes = np.ones(len(totals))
    if result.work.any():
        steep = 2 * result.merit < result.par  # near the ceiling that merit sets
        slopes = np.where(steep, 2, 0.5) * result.work / np.maximum(result.par, 2.0**-64)
    leverages: Floats = slopes[:, None] / sizes / max(result.drawn, 0.25)
    return leverages


def share_errors(totals: Floats, errors: Floats) -> Floats:
    """Each share's standard error, from those of the [member, pot] values. No payment depends on it."""
    squares = np.zeros(len(totals))
    if errors.any():
        shares = _shares(totals)
        for trial in range(_TRIALS):
            shaken = totals.copy()
            shaken[:, 2:] += errors * exact.normal(bytes(32), str(trial), errors.size).reshape(errors.shape)
            squares += np.square(_shares(shaken) - shares)
    return np.sqrt(squares / _TRIALS)


def _shares(totals: Floats) -> Floats:
    result = split(totals)
    return result.parts * result.earned


def _normalised(values: Floats) -> Floats:
    return values / (float(exact.total(values)) or 1.0)
