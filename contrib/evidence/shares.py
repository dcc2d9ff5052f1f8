"""From the members' summed findings to their shares, in exact arithmetic."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from contrib.evidence.findings import FOLDS, WIDTH, Findings, ramp, ratio
from contrib.payout_rule import Tally, totals_of
from contrib.scoring_rules import SCORE_UNIT
from fl_core import exact
from fl_core.exact import Floats

# Each pair is the start and the end of a ramp.
#: Of the evidence against par. A random direction can have the first.
BEYOND_LUCK = 0.1, 0.28
#: Of the root of the resolution: how far a member's evidence is taken at face value.
RESOLVED = 50, 350
#: Of the strength: how surely an honest member would have shown something in its rounds.
_WOULD_SHOW = 30, 90
#: Of the mean effect and the mean help: updates that look like honest training.
_LIKE_TRAINING, _HARMLESS = (0.45, 0.7), (-1.5, -0.5)
#: Other updates pass if their evidence and help are good, in nearly all rounds of a run that showed any.
_AS_GOOD, _HELPFUL, _THROUGHOUT, _COULD_SHOW = (0.4, 0.8), (0, 1), (0.6, 0.9), (3, 10)
#: Of the mean harm: a harmful member's claim is lowered by this much.
_HARMFUL, _HARM_COST = (0.7, 1.5), 0.4
#: Of the undoing while the model was learning, which costs every turn. Later, honest noisy labels undo too.
_UNDOING, _LEAST_PROGRESS = (0.3, 0.55), 0.002
#: A member with this part of its turns has them all.
_ENOUGH_TURNS = 0.7
#: A range reaches this far on either side of a rating, which is how far members who are alike can lie apart.
#: It shrinks with a rating under the second. An outstanding rating is no luck, and loses most of it below.
LEEWAY, _FULL_RATING = 0.27, 0.7
_OUTSTANDING, _LEEWAY_LOST = (1.2, 1.6), 0.75
#: With x this multiple of a count over the median count, the count claims x / √(1 + x²), always under 1.
_MEDIAN_COUNT = 1.2


@dataclass(frozen=True)
class Split:
    #: Evidence against that of the average member in the same rounds, and how far that is believed.
    against_par: Floats
    resolved: Floats
    #: 1 is an average member. The turns are the rounds that count.
    rating: Floats
    turns: Floats
    #: From 0 to 1: the harm that its updates did, and the part of its turns lost for undoing its work.
    harm: Floats
    forfeit: Floats
    #: These are parts of what is earned: by evidence, its range, by the claim alone, and the outcome.
    evidence: Floats
    low: Floats
    high: Floats
    claim: Floats
    parts: Floats
    earned: float
    diverged: bool


def split_of(tally: Tally, counts: Floats | None = None) -> Split:
    """With the enrolled sample counts, or with others."""
    totals = np.array([account.totals[:WIDTH] for account in tally.values()], np.float64).reshape(-1, WIDTH)
    return split(totals, _counts(tally) if counts is None else counts)


def split(totals: Floats, counts: Floats) -> Split:
    """`totals` is [member, finding] in score units. `counts` are the enrolled sample counts."""
    found = Findings(*(totals.T / SCORE_UNIT))
    rounds = np.maximum(found.rounds, 0)
    help_, rescaled_help, effect = (
        ratio(total, rounds) for total in (found.help, found.rescaled_help, found.effect)
    )
    least_help = np.minimum(help_, rescaled_help)
    harm = ramp(-least_help, *_HARMFUL)
    forfeit = ramp(ratio(found.undoing, found.progress + _LEAST_PROGRESS), *_UNDOING)
    turns = np.clip(found.turn / _ENOUGH_TURNS, 0, rounds) * (1 - forfeit)

    # Where its rounds cannot tell, a member that looks honest is rated as an average one.
    against_par = np.maximum(ratio(found.evidence, found.par), 0)
    shown = ramp(against_par, *BEYOND_LUCK)
    like_training = ramp(effect, *_LIKE_TRAINING) * ramp(
        np.minimum(help_, (help_ + rescaled_help) / 2), *_HARMLESS
    )
    as_good = ramp(against_par, *_AS_GOOD) * ramp(least_help, *_HELPFUL)
    throughout = ramp(ratio(rounds, rounds.max(initial=0)), *_THROUGHOUT) * ramp(found.strength, *_COULD_SHOW)
    presumed = np.maximum(like_training, as_good * throughout) * (
        1 - ramp(found.strength, *_WOULD_SHOW) * (1 - shown)
    )
    resolved = ramp(np.sqrt(np.maximum(found.resolution, 0)), *RESOLVED)
    rating = resolved * against_par * shown + (1 - resolved) * presumed

    standing, whole = np.minimum(rating / _FULL_RATING, 1), exact.total(turns * rating)
    above = LEEWAY * standing
    below = above * (1 - _LEEWAY_LOST * ramp(rating, *_OUTSTANDING))
    low, high = ratio(turns * (rating - below), whole), ratio(turns * (rating + above), whole)
    size = _MEDIAN_COUNT * ratio(counts, np.array(_upper_median(counts)))
    claim = size / np.sqrt(1 + size * size) * turns * standing * (1 - _HARM_COST * harm)
    parts, claim = _within(claim, low, high)
    # A diverged model wanders about the first one's loss, so only a large improvement counts in such a run.
    diverged = bool((found.diverged > 0).any())
    improved = found.much_improved if diverged else found.improved
    earned = min(1.0, *(float(each.max(initial=0)) for each in (found.real_step, improved)))
    evidence = ratio(turns * rating, whole)
    return Split(
        *(against_par, resolved, rating, turns, harm, forfeit, evidence, low, high, claim, parts),
        earned if parts.any() else 0.0,
        diverged,
    )


def share_errors(tally: Tally) -> Floats:
    """The spread of the shares over validation sets like this one.

    Leaving out a fold moves a finding by a known part of what another validation set would.
    """
    totals, counts = totals_of(tally, WIDTH * (FOLDS + 1)), _counts(tally)
    whole, *folds = totals.reshape(len(totals), FOLDS + 1, WIDTH).swapaxes(0, 1)
    middle, own = sum(folds) / FOLDS, split(whole, counts)
    others = [
        split(whole + side * np.sqrt(FOLDS - 1) * (fold - middle), counts)
        for fold in folds
        for side in (-1, 1)
    ]
    gaps = np.array([other.parts * other.earned - own.parts * own.earned for other in others])
    errors: Floats = np.sqrt(np.square(gaps).mean(axis=0))
    return errors


def _counts(tally: Tally) -> Floats:
    return np.array([account.samples for account in tally.values()], np.float64)


def _upper_median(counts: Floats) -> float:
    return float(np.sort(counts)[len(counts) // 2]) if len(counts) else 0.0


def _within(claims: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Parts that add up to 1, each its claim times one factor but held to its range; and the products."""
    if not claims.any():
        return claims, claims

    def total(factor: float) -> float:
        return float(exact.total(np.clip(factor * claims, low, high)))

    bends = np.sort(np.concatenate([ratio(low, claims), ratio(high, claims)])).tolist()
    above = min(bisect_left(bends, 1.0, key=total), len(bends) - 1)
    start, end = bends[max(above - 1, 0)], bends[above]
    rise = total(end) - total(start)
    factor = start + (end - start) * (1 - total(start)) / rise if rise > 0 else end
    return np.clip(factor * claims, low, high), factor * claims
