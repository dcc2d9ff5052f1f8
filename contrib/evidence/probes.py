"""What a round measures: how a short step along each update, and along each public direction, changes
each sample's loss.

Anyone can repeat an earlier step, stretch the weights, sharpen the outputs or favour a class, with no data.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from contrib.meter import UNIT, Grid, Meter, Probes, Shift
from contrib.valuation import RoundFacts
from fl_core import exact
from fl_core.aggregation import squared_distance
from fl_core.exact import Floats, Ints
from fl_core.weights import Weights

#: A trial step is this part of the median update, and is run on so many samples.
_TRIAL, _TRIAL_SAMPLES = 1 / 16, 32
#: The real step is the one that would move the outputs by this much, up to so many times the trial step.
_MOVE, _LONGEST = 1 / 8, 256
#: A shorter change is none.
_SHORTEST = 2.0**-60


@dataclass(frozen=True)
class Measured:
    trial: Grid
    #: The base's row: each shift, and then the sharpening.
    outputs: Grid
    #: A row for each direction: the public ones, and then the updates that change something.
    steps: Grid
    #: Which updates those are, and for each one's change, its length and the length of its step.
    players: Ints
    lengths: Floats
    step_lengths: Floats
    #: The length of the base's own parameters.
    base_length: float
    #: What each drawn sample counts for.
    weights: Floats
    cells: Mapping[Grid, Ints]

    @classmethod
    def of(cls, facts: RoundFacts, meter: Meter, first_order: bool) -> Self | None:
        """None if no update changes anything."""
        sent, pots = facts.aggregate.mixture, facts.draw.pots
        lengths = np.sqrt(exact.total(facts.aggregate.squares))
        if not len(players := np.flatnonzero(lengths > _SHORTEST)):
            return None
        base, layout = _with_buffers(sent.base, facts.aggregate.model), sent.base.layout
        nothing = Weights.of(layout, base.integers, np.zeros(layout.float_count, np.float32))
        away = {
            model: squared_distance(base, model, layout.parameters)
            for model in (*facts.history.earlier, nothing)
        }
        public = [model for model, square in away.items() if square > _SHORTEST * _SHORTEST]
        spans = np.concatenate([np.sqrt([away[model] for model in public]), lengths[players]])

        trial_length = _TRIAL * exact.median(lengths[players])
        scales = np.column_stack([trial_length / spans, np.zeros(len(spans))])
        towards = [*public, *(sent.updates[at] for at in players.tolist())]
        probes = Probes(base, towards, scales, pots.shifts, pots.absent, first_order)
        trial = Grid(probes, np.eye(len(spans)), pots.spread(_TRIAL_SAMPLES), ("move",))
        moves = meter.cells([trial])[0][0] / UNIT
        factors = _MOVE / np.maximum(np.sqrt(exact.dots(moves, moves) / moves.shape[1]), _MOVE / _LONGEST)

        samples = np.flatnonzero(facts.draw.drawn)
        outputs = Grid(
            probes,
            np.zeros((1, len(spans))),
            samples,
            (*map(Shift, range(int(pots.shifts.max()) + 1)), "sharpening"),
        )
        steps = Grid(probes, np.diag(factors), samples, ("gain",))
        cells = dict(zip((outputs, steps), meter.cells([outputs, steps]), strict=True))
        step_lengths, base_length = trial_length * factors[len(public) :], float(np.sqrt(away[nothing]))
        return cls(
            trial,
            outputs,
            steps,
            players,
            lengths[players],
            step_lengths,
            base_length,
            pots.weights[samples],
            cells,
        )

    def gains(self, cells: Mapping[Grid, Ints]) -> Floats:
        """[column, drawn sample], in the order of the two grids' rows."""
        return np.concatenate([cells[self.outputs][:, 0], cells[self.steps][0]]) * self.weights


def _with_buffers(base: Weights, new: Weights) -> Weights:
    """A BatchNorm's statistics lag a round behind its weights, so the new model's are those of the base."""
    layout = base.layout
    if layout.buffers.start == layout.buffers.stop and not layout.integer_count:
        return base
    return Weights.of(
        layout, new.integers, np.concatenate([base.floats[layout.parameters], new.floats[layout.buffers]])
    )
