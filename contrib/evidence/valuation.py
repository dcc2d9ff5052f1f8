"""From a round's measurements to its findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from contrib.evidence import notes
from contrib.evidence.findings import FOLDS, WIDTH, Findings, ramp, ratio
from contrib.evidence.game import RIDGE, Moments, shapley
from contrib.evidence.learning import Learning
from contrib.evidence.notes import Notes
from contrib.evidence.probes import Measured
from contrib.evidence.scores import EvidenceScores
from contrib.evidence.spot import book_values
from contrib.meter import Grid, Meter
from contrib.payout_rule import Tally
from contrib.scoring_rules import SCORE_UNIT
from contrib.valuation import RoundFacts
from fl_core import exact
from fl_core.aggregation import Mixture
from fl_core.exact import Bools, Floats, Ints

#: Columns are rounded to this many steps to a root mean square, so that their products are exact.
_STEPS = 2**12
#: In measurement units. A column of smaller gains is mostly rounding, and is not scaled up in full.
_LEAST_GAIN = 64
#: A round's strength is the squared z-score of a good update, beyond this much, which luck can give.
_LUCK = 4
#: Even a round that shows nothing has this weight.
_LEAST_WEIGHT = 0.1
#: Beyond this many samples, the noise in members' own training limits what a round can resolve.
_RESOLVING = 1000
#: Each pair is the start and the end of a ramp.
_TURN, _UNDOES = (0.15, 0.5), (0.5, 0.8)
_HARMLESS = -3, -1
#: Of the step's squared z-score. Each round is another chance of luck, so from round 3 the bar rises.
_REAL_STEP, _RISE = (6, 9), 4
#: Shorter weights count as this long, when the updates' length is held against theirs.
_LEAST_LENGTH = 3
_MOST_EFFECT, _MOST_HELP = 1.5, 3
_OF_THE_ROUND = "par", "strength", "resolution", "real_step", "improved", "much_improved", "diverged"


@dataclass(frozen=True)
class EvidenceValuation:
    facts: RoundFacts
    measured: Measured | None
    before: Notes
    #: The initial model's grid, in round 1.
    first_model: Grid | None

    @property
    def draws(self) -> Sequence[Bools]:
        return [self.facts.draw.drawn]

    @property
    def notes(self) -> bytes:
        best = min(self.before.best_loss, self.facts.loss)
        return Notes(self.before.first_loss, best, self._first_gains).encode()

    def scores(self, update: int, member: str, kept: int, fedcm: int) -> EvidenceScores:
        whole, *folds = self._rows[update].reshape(-1, WIDTH).tolist()
        named = dict(zip(Findings._fields, whole, strict=True))
        return EvidenceScores(member=member, kept=kept, fedcm=fedcm, without_folds=folds, **named)

    def retotal(self, cells: Mapping[Grid, Ints]) -> Ints:
        pots = self.facts.draw.pots
        first = pots.summed(cells[self.first_model][0, 0]) if self.first_model else self.before.first_loss
        return self._total(cells, Learning.of(pots, first, cells[self.facts.new_model][:, 0]))

    def book_values(self, final: Tally) -> Mapping[Grid, Floats]:
        return book_values(self.facts, self.measured, self._rows, final, self.first_model)

    @cached_property
    def _rows(self) -> Ints:
        learning = Learning.of(self.facts.draw.pots, self.before.first_loss, self.facts.new_cells)
        return self._total(self.measured.cells if self.measured else {}, learning)

    @cached_property
    def _members(self) -> dict[str, int]:
        """Each member's place in the tally after this round."""
        return {
            name: at for at, name in enumerate(dict.fromkeys([*self.facts.history.tally, *self.facts.names]))
        }

    @cached_property
    def _places(self) -> Ints:
        """The same for each player."""
        players = self.measured.players if self.measured else ()
        return np.array([self._members[self.facts.names[at]] for at in players], np.int64)

    @cached_property
    def _known_gains(self) -> NDArray[np.int8]:
        known = self.before.first_gains
        return np.pad(known, ((0, len(self._members) - len(known)), (0, 0)))

    @cached_property
    def _newcomers(self) -> Bools:
        """The players that have had no effect before."""
        return np.logical_not(self._known_gains[self._places].any(axis=1))

    @cached_property
    def _first_gains(self) -> NDArray[np.int8]:
        gains, measured, new = self._known_gains.copy(), self.measured, self._newcomers
        if measured:
            own = self._on_noted(_scaled(measured.gains(measured.cells)[-len(new) :][new])[0])
            gains[self._places[new]] = exact.fixed(own, notes.STEPS).clip(-127, 127)
        return gains

    def _on_noted(self, columns: Floats) -> Floats:
        """From the drawn samples to those that the notes keep. One that was not drawn has no gain."""
        draw = self.facts.draw
        spread = np.zeros((len(columns), len(draw.drawn)))
        spread[:, draw.drawn] = columns
        return spread[:, draw.pots.spread(notes.SAMPLES)]

    def _total(self, cells: Mapping[Grid, Ints], learning: Learning) -> Ints:
        """[update, view and finding], in score units."""
        facts = self.facts
        rows = np.zeros((WIDTH, FOLDS + 1, len(facts.names)))
        if self.measured:
            found = self._find(self.measured, cells, learning)
            # An update that changes nothing has played the round, and has shown nothing.
            for name in _OF_THE_ROUND:
                rows[Findings._fields.index(name)] = getattr(found, name)
            rows[..., self.measured.players] = np.broadcast_arrays(*found)
        rows[0] = facts.scored
        return exact.fixed(rows.T.reshape(len(facts.names), WIDTH * (FOLDS + 1)), SCORE_UNIT)

    def _find(self, measured: Measured, cells: Mapping[Grid, Ints], learning: Learning) -> Findings:
        facts, draw = self.facts, self.facts.draw
        reach = exact.median(measured.lengths) / max(measured.base_length, _LEAST_LENGTH)
        diverged = learning.has_diverged(reach)
        samples, players, shifts = (
            len(draw.drawn),
            len(measured.players),
            len(measured.outputs.quantities) - 1,
        )
        # A drawn sample stands for those that pruning left out.
        weights = np.sqrt(1 / draw.chances[draw.drawn])
        columns, sizes = _scaled(measured.gains(cells) * weights, samples)
        folds = _folds(draw.pots.of_sample)
        members, root = slice(1 + len(columns) - players, 1 + len(columns)), float(np.sqrt(samples))

        shifted = Moments.of(_products(np.vstack([weights, columns]), folds, draw.drawn)).without(
            range(1, 1 + shifts)
        )
        rescaled = shifted.without(range(1 + shifts, 2 + shifts))
        new = rescaled.without(range(2 + shifts, members.start))

        help_, rescaled_help = (root * each.consistency(members) for each in (shifted, rescaled))
        values = shapley(new, members, samples, facts.seed)
        counted = values * ramp(help_, *_HARMLESS)
        strength = np.maximum(np.square(np.maximum(_good(root * new.consistency(members)), 0)) - _LUCK, 0)
        strength *= not diverged  # which update points the right way is then luck
        weight, resolution = strength + _LEAST_WEIGHT, np.square(strength * min(_RESOLVING / samples, 1))

        per_length = sizes[-players:] / measured.step_lengths
        effects = per_length * np.sqrt(np.maximum(new.squares[:, members], 0))
        effect = np.minimum(ratio(effects, _good(effects)), _MOST_EFFECT)

        sent = facts.aggregate.portions * facts.aggregate.mixture.scales[:, 0]
        step = _step_consistency(new, members, sent[measured.players] * measured.lengths * per_length)
        real_step = ramp(
            samples * np.square(np.maximum(step, 0)) - _RISE * exact.ln(max(facts.history.rounds, 1)),
            *_REAL_STEP,
        )

        own_help = self._own_help(columns[-players:] / weights, folds)
        undoing = -np.maximum(_against_good(rescaled_help), _against_good(own_help))
        fall = max(self.before.best_loss - learning.loss, 0) / max(learning.first, 1)
        progress = np.where(self._newcomers, 0, fall)

        return Findings(
            rounds=np.ones(1),
            shapley=values,
            evidence=weight * counted,
            par=weight * exact.total(counted)[:, None] / players,
            strength=strength,
            resolution=resolution,
            effect=effect,
            turn=ramp(effect, *_TURN) * (1 - ramp(undoing, *_UNDOES)),
            help=_against_peers(help_).clip(-_MOST_HELP, _MOST_HELP),
            rescaled_help=_against_peers(rescaled_help).clip(-_MOST_HELP, _MOST_HELP),
            progress=progress,
            undoing=progress * undoing,
            real_step=np.maximum(real_step, learning.far_beyond_blind),
            improved=learning.improved,
            much_improved=learning.much_improved,
            diverged=np.array(float(diverged)),
        )

    def _own_help(self, columns: Floats, folds: Ints) -> Floats:
        """In standard errors, how each update helps the samples that the member's first one helped."""
        products = self._on_noted(columns) * self._first_gains[self._places] / notes.STEPS
        noted = folds[self.facts.draw.pots.spread(notes.SAMPLES)]
        views = np.vstack([np.ones(len(noted), bool), noted != np.arange(FOLDS)[:, None]])
        means = np.array([exact.total(products * view) / max(int(view.sum()), 1) for view in views])
        return means * float(np.sqrt(len(noted)))


def value(facts: RoundFacts, meter: Meter, first_order: bool) -> EvidenceValuation:
    history, kept = facts.history, min(len(facts.draw.drawn), notes.SAMPLES)
    if history.rounds:
        first_model, before = None, Notes.decode(history.notes or b"", len(history.tally), kept)
    else:
        first_model = replace(
            facts.new_model, mixture=Mixture.only(facts.aggregate.mixture.base), quantities=("loss",)
        )
        loss = facts.draw.pots.summed(meter.cells([first_model])[0][0, 0])
        before = Notes(loss, loss, np.zeros((0, kept), np.int8))
    measured = Measured.of(facts, meter, first_order) if facts.scored else None
    return EvidenceValuation(facts, measured, before, first_model)


def _scaled(columns: Floats, samples: int | None = None) -> tuple[Floats, Floats]:
    """Each column at a mean square of 1, and what it was divided by."""
    sizes = np.sqrt(
        exact.dots(columns, columns) / max(samples or columns.shape[1], 1) + _LEAST_GAIN * _LEAST_GAIN
    )
    return columns / sizes[:, None], sizes


def _folds(pots: Ints) -> Ints:
    """Each sample's fold. They are dealt like cards, pot by pot, and are the same in every round."""
    return np.argsort(np.argsort(pots, kind="stable")) % FOLDS


def _products(columns: Floats, folds: Ints, drawn: Bools) -> Floats:
    """[view, column, column]."""
    rounded = exact.fixed(columns, _STEPS)
    parts = [rounded[:, folds[drawn] == fold] for fold in range(FOLDS)]
    products = np.array([exact.integer_product(part, part.T) for part in parts])
    whole, counts = products.sum(axis=0), len(folds) - np.bincount(folds, minlength=FOLDS)  # still integers
    sizes = np.maximum([len(folds), *counts], 1) * float(_STEPS * _STEPS)
    views: Floats = np.concatenate([whole[None], whole - products])
    views /= sizes[:, None, None]
    return views


def _good(values: Floats) -> Floats:
    """[view, 1]: the upper quartile, which neither a few cheats nor one outstanding member decides."""
    return np.sort(values)[:, 3 * values.shape[1] // 4, None]


def _against_peers(helps: Floats) -> Floats:
    """Harm that most members do is the model's overfitting, or a disagreement, and is held against nobody."""
    return helps - np.minimum(np.sort(helps)[:, helps.shape[1] // 2, None], 0)


def _against_good(helps: Floats) -> Floats:
    """From −1 to 1, where 1 is a good update's help, and at least three standard errors."""
    helps = _against_peers(helps)
    return np.clip(helps / np.maximum(_good(helps), _MOST_HELP), -1, 1)


def _step_consistency(moments: Moments, members: slice, sizes: Floats) -> Floats:
    """[view, 1], for the blend in which the model took the updates. `sizes` are their parts in it."""
    blend = ratio(sizes, exact.total(sizes))
    square = exact.dots(exact.dots(moments.products[:, members, members], blend), blend)
    for part in moments.taken:
        square -= np.square(exact.dots(part[:, members], blend))
    spread = np.sqrt((np.maximum(square, 0) + RIDGE) * moments.left[:, 0])
    return (exact.dots(moments.means[:, members], blend) / spread)[:, None]
