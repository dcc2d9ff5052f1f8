"""What a round finds out about an update. Each finding is added up over the rounds."""

from typing import NamedTuple

import numpy as np

from fl_core.exact import Floats

#: The validation samples are dealt into this many folds. Each finding is worked out on all the samples, and
#: then again without each fold, which shows how much of it is their luck.
FOLDS = 8


class Findings(NamedTuple):
    """Each is an array of one shape, with a member along its last axis."""

    #: 1 for a round that is scored.
    rounds: Floats
    #: The Shapley value; that times the round's weight; and the same for the average member.
    shapley: Floats
    evidence: Floats
    par: Floats
    #: How strongly the round showed what a good update can do, and the square of that, for its resolution.
    strength: Floats
    resolution: Floats
    #: How far the update moves the losses in a way of its own, for its length, against a good update.
    effect: Floats
    #: The part of a turn that this effect earns, unless the update undoes the member's own work.
    turn: Floats
    #: In standard errors, how the update helps, as it is and once the outputs are rescaled. Harm is negative.
    help: Floats
    rescaled_help: Floats
    #: How far the model's loss fell below its best, as a part of the first; and that times how far the update
    #: undid the member's own work, from −1 to 1. Both are 0 for a member's first update.
    progress: Floats
    undoing: Floats
    #: From 0 to 1: whether the model's step was a real one, and whether the model is better than at
    #: first, and much better.
    real_step: Floats
    improved: Floats
    much_improved: Floats
    #: 1 if training has diverged in this round.
    diverged: Floats


WIDTH = len(Findings._fields)


def ramp(values: Floats | float, start: float, end: float) -> Floats:
    """0 up to `start`, 1 from `end`, and even between. No share may jump with a measurement's last digit."""
    return np.clip((np.asarray(values, np.float64) - start) / (end - start), 0, 1)


def ratio(top: Floats, bottom: Floats | float) -> Floats:
    """Zero where `bottom` is not positive."""
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.zeros(bottom.shape), where=bottom > 0)
