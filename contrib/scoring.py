"""Scoring one round under any payout rule. The ledger and `Scorer` both run exactly this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from contrib import dpvs, fedcm
from contrib.meter import Grid, Meter
from contrib.metrics import Measures
from contrib.payout_rule import PayoutRule, Scores
from contrib.pots import Pots
from contrib.scoring_rules import SCORE_UNIT, ScoringRules
from contrib.valuation import History, RoundFacts, SampleDraw, Valuation
from fl_core import exact
from fl_core.aggregation import Mixture, aggregate
from fl_core.exact import Bools, Ints
from fl_core.rules import AggregationRules
from fl_core.server_optimisers import server_step
from fl_core.tensorfile import Bytes
from fl_core.weights import Weights


@dataclass(frozen=True)
class ScoredRound:
    facts: RoundFacts
    valuation: Valuation
    scores: tuple[Scores, ...]
    #: The validation samples that the new model has right.
    correct: int
    #: [draw, sample]: the samples that DPVS left out. Then this round's rows of the two matrices.
    pruned: Bools
    judge: Bools
    confidence: Ints
    #: The task's own metrics, and what a server's optimiser carries to the next round.
    measures: Mapping[str, int]
    moments: Bytes | None


@dataclass(frozen=True)
class Scoring:
    rules: ScoringRules
    aggregation: AggregationRules
    pots: Pots
    rule: PayoutRule
    planned_rounds: int
    measures: Measures | None = None

    def play(
        self,
        base: Weights,
        updates: Mapping[str, Weights],
        samples: Mapping[str, int],
        history: History,
        seed: bytes,
        meter: Meter,
    ) -> ScoredRound:
        """Aggregate, judge the new model, prune the validation set, and value each update."""
        names, number, pruning = list(updates), history.rounds + 1, self.rules.pruning
        merged = aggregate(
            base, list(updates.values()), [samples[name] for name in names], self.aggregation, seed
        )
        moments = history.moments
        if names and self.aggregation.server != "plain":
            model, moments = server_step(base, merged.model, moments, self.aggregation, number)
            merged = replace(merged, model=model)

        everything = np.arange(len(self.pots.of_sample))
        more = self.measures.quantities if self.measures else ()
        quantities = ("loss", "judge", "confidence", *more, *self.rule.asks(self.pots))
        new_model = Grid(Mixture.only(merged.model), np.zeros((1, 0)), everything, quantities)
        cells = meter.cells([new_model])[0][:, 0].astype(np.int64)
        judge, confidence = cells[1:3]

        matrices = dpvs.Matrices(pruning, history.judge, history.confidence)
        chances = matrices.chances(number) if pruning.mode == "unbiased" else np.ones(len(everything))
        before = history.confidence[-1] if len(history.confidence) else np.zeros_like(everything)
        draw = SampleDraw(self.pots, chances, dpvs.draw(chances, seed, "prune 0"), before)

        scored = bool(names) and self.rules.scores(number)
        facts = RoundFacts(names, merged, history, seed, draw, matrices, new_model, cells, scored)
        valuation = self.rule.valuer(self.planned_rounds)(facts, meter)
        if not matrices.has_new_rows:
            matrices.add_row(everything, judge, confidence)

        impacts = self.impacts(facts, meter.ratios(merged.mixture, merged.model)) if names else []
        kept = exact.fixed(merged.mixture.scales[:, 0], SCORE_UNIT).tolist()
        scores = tuple(valuation.scores(at, name, kept[at], impacts[at]) for at, name in enumerate(names))
        correct, pruned = int(np.count_nonzero(judge)), ~np.array(valuation.draws)
        measures = self.measures.of(judge, cells[3 : 3 + len(more)]) if self.measures else {}
        return ScoredRound(facts, valuation, scores, correct, pruned, *matrices.new_rows(), measures, moments)

    def impacts(self, facts: RoundFacts, ratios: Ints) -> Sequence[int]:
        """FedCM's, after this round."""
        tally = facts.history.tally
        before = [tally[name].impact if name in tally else 0 for name in facts.names]
        if not facts.scored:
            return before
        step, forgetting = float(self.aggregation.step), float(self.rules.forgetting)
        return list(map(int, fedcm.impacts(before, facts.aggregate.attention, ratios, step, forgetting)))
