"""Scoring a federation in memory, with no ledger: no keys, no files, and nothing for an auditor to replay."""

import hashlib
from collections.abc import Mapping

import numpy as np
from torch import nn

from contrib import fedcm
from contrib.evaluator.evaluator import Evaluator
from contrib.meter import Meter
from contrib.payout_rule import Account, credit
from contrib.pots import Pots, assign_pots
from contrib.registry import rule_for
from contrib.scoring import ScoredRound, Scoring
from contrib.scoring_rules import SCORE_UNIT, AnyScoring, EvidenceScoring
from contrib.valuation import History, public_models
from fl_core.admission import find_defect
from fl_core.devices import choose_device
from fl_core.errors import InputError
from fl_core.modules import capture, layout_of
from fl_core.rules import AggregationRules
from fl_core.samples import Samples
from fl_core.tasks import Task
from fl_core.weights import Weights


class Scorer:
    """`rounds` is how many are planned; an estimator may spread its effort by it."""

    def __init__(
        self,
        module: nn.Module,
        task: Task,
        validation: Samples,
        rounds: int,
        scoring: AnyScoring | None = None,
        aggregation: AggregationRules | None = None,
        *,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        scoring, groups = scoring or EvidenceScoring(), task.groups(validation.y)
        pots = Pots.of(np.array(assign_pots(groups, task.group_count, scoring)), task, validation.y)
        self.rule, self._seed = rule_for(scoring, len(pots)), seed
        self._scoring = Scoring(scoring, aggregation or AggregationRules(), pots, self.rule, rounds)
        self._history = History.empty(len(validation))
        #: The global model, from which the next round's updates start.
        self.model = self._initial = capture(module.state_dict(), layout_of(module))
        self.meter: Meter = Evaluator(module, task, validation, choose_device(device))
        self.tally: dict[str, Account] = {}

    def play(self, updates: Mapping[str, Weights], counts: Mapping[str, int]) -> ScoredRound:
        """Aggregate and score one round. `counts` are the clients' numbers of samples."""
        for name, update in updates.items():
            if defect := find_defect(update.data, self.model.layout):
                raise InputError(f"the update of {name} cannot be scored: {defect}")
        history, rows = self._history, self._scoring.rules.pruning.rows_needed
        seed = hashlib.sha256(f"{self._seed} {history.rounds}".encode()).digest()
        scored = self._scoring.play(self.model, updates, counts, history, seed, self.meter)
        credit(self.tally, scored.scores, counts)
        self._history = History(
            np.concatenate([history.judge, scored.judge])[-rows:],
            np.concatenate([history.confidence, scored.confidence])[-rows:],
            history.rounds + 1,
            dict(self.tally),
            public_models([self.model, *history.earlier], self._initial, history.rounds + 1),
            scored.valuation.notes,
            scored.moments,
        )
        self.model = scored.facts.aggregate.model
        return scored

    def shares(self) -> dict[str, float]:
        """Each client's share of a reward, by the payout rule."""
        parts, earned = self.rule.shares(self.tally)
        return dict(zip(self.tally, (parts * earned).tolist(), strict=True))

    def fedcm_shares(self) -> dict[str, float]:
        parts = fedcm.contributions([account.impact for account in self.tally.values()])
        return {name: part / SCORE_UNIT for name, part in zip(self.tally, parts, strict=True)}
