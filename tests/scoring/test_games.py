"""Whole rounds of the games of coalitions, against oracles that know only torch and the rule in words."""

import copy
import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.utils import vector_to_parameters

from contrib.merit.shares import DOUBT, LOWERED, POTS, RAISED, WORK
from contrib.meter import UNIT
from contrib.pots import Pots, assign_pots
from contrib.registry import rule_for
from contrib.scoring import Scoring
from contrib.scoring_rules import SCORE_UNIT, CoalitionScoring, EvidenceScoring
from contrib.valuation import History
from fl_core.rules import AggregationRules
from ledger.round.measurements import Recorder
from tests.scoring.made_up import (
    evaluator_for,
    moved,
    samples_for,
    seed,
    shaken,
    small_mlp,
    weights_of,
)

MODULE, DATA = small_mlp(), samples_for((6,), 120)
BASE = weights_of(MODULE)
EARLIER = [shaken(BASE, 100 + label) for label in range(2)]
UPDATES = [shaken(BASE, label, 0.1 + label / 30) for label in range(7)]
COUNTS = [10, 30, 20, 15]
PAPERS = {"game": "accuracy", "estimator": "exact", "pruning": {"mode": "off"}}


def value(updates, counts=None, label=0, history=None, meter=None, **rules):
    scoring = CoalitionScoring(**{"game": "loss"} | rules)
    pots = Pots(np.arange(3) * (scoring.game == "loss"), DATA.y)
    named = {str(at): update for at, update in enumerate(updates)}
    result = Scoring(scoring, AggregationRules(norm_bound=0), pots, rule_for(scoring, len(pots)), 1).play(
        BASE,
        named,
        dict(zip(named, counts or [10] * len(named), strict=True)),
        history or replace(History.empty(len(DATA)), earlier=EARLIER),
        seed(label),
        meter or evaluator_for(MODULE, DATA),
    )
    scores, errors = result.valuation.rows
    return SimpleNamespace(**vars(result) | {"scores": scores, "shapley": scores[:, POTS], "errors": errors})


def logits(vector):
    model = copy.deepcopy(MODULE).double()
    vector_to_parameters(torch.tensor(vector, dtype=torch.float64), model.parameters())
    return model(torch.tensor(DATA.x).double()).detach()


def shapley(players, worth):
    orders = list(itertools.permutations(range(players)))
    before = [[list(order[: order.index(player)]) for order in orders] for player in range(players)]
    return np.array(
        [np.mean([worth([*some, k]) - worth(some) for some in before[k]], axis=0) for k in range(players)]
    )


def test_the_loss_game_against_brute_force():
    base = BASE.floats.astype(float)
    parts = np.array([update.floats - base for update in UPDATES[:4]])
    first, bias, last, last_bias = BASE.layout.layers
    wide_rows = [slice(start, start + 32) for start in range(last.start, last.stop, 32)]
    for layer in (first, bias, *wide_rows, last_bias):
        public = np.array([model.floats[layer] for model in (BASE, *EARLIER)], float).T
        parts[:, layer] -= (public @ np.linalg.lstsq(public, parts[:, layer].T)[0]).T
    lengths = np.linalg.norm(parts, axis=1)
    parts *= (np.minimum(1, np.sort(lengths)[1] / lengths) * COUNTS / sum(COUNTS))[:, None]
    shifts = torch.stack([(logits(base + part) - logits(base)).mean(0) for part in parts])

    def worth(members):
        outputs = logits(base + parts[members].sum(0)) - shifts[members].sum(0)
        losses = functional.cross_entropy(outputs, torch.tensor(DATA.y), reduction="none").clamp(max=5)
        return -losses.numpy().reshape(-1, 3).mean(0)

    np.testing.assert_allclose(value(UPDATES[:4], COUNTS).shapley / SCORE_UNIT, shapley(4, worth), atol=1e-6)


def test_the_check_on_whole_updates_against_brute_force():
    """With two players a pair of permutations is all of them, and these few samples are all drawn."""
    base, y = BASE.floats.astype(float), torch.tensor(DATA.y)
    parts = np.array([update.floats - base for update in UPDATES[:2]]) * [[0.25], [0.75]]
    anchors = np.argsort(DATA.y, kind="stable")[np.arange(32) * len(y) // 32]
    shifts = torch.stack([(logits(base + part) - logits(base))[anchors].mean(0) for part in parts])

    def worth(members):
        outputs = logits(base + parts[members].sum(0)) - shifts[members].sum(0)
        return -functional.cross_entropy(outputs, y, reduction="none").clamp(max=5).numpy() / 40

    credits, scores = shapley(2, worth), value(UPDATES[:2], COUNTS[:2]).scores / SCORE_UNIT
    np.testing.assert_allclose(scores[:, LOWERED], credits.clip(min=0).sum(1), atol=1e-5)
    np.testing.assert_allclose(scores[:, RAISED], -credits.clip(max=0).sum(1), atol=1e-5)


def test_the_papers_game_against_brute_force():
    def worth(members):
        models = [UPDATES[k].floats for k in members] or [BASE.floats]
        mean = np.average(models, axis=0, weights=[COUNTS[k] for k in members] or None)
        return np.mean(logits(mean).argmax(1).numpy() == DATA.y)

    found = value(UPDATES[:4], COUNTS, **PAPERS).shapley[:, 0] / SCORE_UNIT
    assert found.any()
    np.testing.assert_allclose(found, shapley(4, worth), atol=1e-9)


def test_whatever_is_made_of_public_models_is_a_null_player():
    step = BASE.floats - EARLIER[0].floats
    by_row = step * np.where(np.arange(len(step)) < BASE.layout.layers[2].start + 32, 3, -1)
    changes = (0, step, by_row, 0.1 * BASE.floats + 2 * (EARLIER[1].floats - EARLIER[0].floats))
    scores = value([*UPDATES[:2], *(moved(BASE, change) for change in changes)]).scores
    assert scores[:2].all()
    assert not np.column_stack([scores[2:, [WORK, DOUBT]], scores[2:, POTS]]).any()


def test_a_push_on_a_class_earns_neither_credit_nor_work():
    push = np.zeros(BASE.layout.float_count)
    push[-1] = 1
    history = History.empty(len(DATA))  # so that the push is not also a copy
    scores = value([*UPDATES[:3], moved(BASE, push)], history=history).scores / SCORE_UNIT
    assert np.abs(scores[3, POTS]).max() < 1e-6 < 1e-3 < np.abs(scores[0, POTS]).max()
    assert scores[:, 0] == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=1e-3)


def test_stretching_an_update_beyond_the_median_earns_nothing():
    stretched = moved(BASE, 5 * (UPDATES[2].floats - BASE.floats))
    found, usual = value([*UPDATES[:2], stretched]), value(UPDATES[:3])
    np.testing.assert_allclose(found.shapley, usual.shapley, atol=SCORE_UNIT * 1e-4)
    np.testing.assert_allclose(found.scores[:, :LOWERED], usual.scores[:, :LOWERED], atol=SCORE_UNIT * 1e-4)


def test_screening_is_unbiased_and_its_intervals_cover():
    truth, meter = value(UPDATES, **PAPERS).shapley, evaluator_for(MODULE, DATA)
    trials = [
        value(UPDATES, label=k, meter=meter, **PAPERS | {"estimator": "screened", "effort": 2})
        for k in range(150)
    ]
    values, errors = (np.array([getattr(trial, name) for trial in trials]) for name in ("shapley", "errors"))
    assert (np.abs(values.mean(axis=0) - truth) < 4 * values.std(axis=0) / 150**0.5).all()
    assert np.mean(np.abs(values - truth) <= 1.96 * errors) >= 0.9
    value(UPDATES, meter=(recorder := Recorder(meter)), **PAPERS | {"estimator": "screened", "effort": 2})
    assert recorder.cell_count < 2**7 * len(DATA) / 4


def warmed_up(rows=3):
    """The first third of the samples was judged wrong once. The others are easy, and ever more confident."""
    judge = np.ones((rows, len(DATA)), bool)
    judge[1, :40] = False
    confidence = np.tile(np.linspace(0.4, 0.99, len(DATA)) * UNIT, (rows, 1)).astype(np.int64)
    return History(judge, confidence, rounds=3)


def test_pruning_keeps_the_hard_favours_the_doubtful_and_adds_no_bias():
    truth, meter = (
        value(UPDATES[:3], history=warmed_up(), pruning={"mode": "off"}),
        evaluator_for(MODULE, DATA),
    )
    trials = [value(UPDATES[:3], label=k, history=warmed_up(), meter=meter) for k in range(200)]
    kept = 1 - np.mean([trial.pruned[0] for trial in trials], axis=0)
    assert (kept[:40] == 1).all()
    assert kept[40:].mean() == pytest.approx(0.3, abs=0.02)
    assert kept[40:60].mean() > 3 * kept[-20:].mean() > 0
    values = np.array([trial.shapley for trial in trials])
    assert (np.abs(values.mean(axis=0) - truth.shapley) < 4 * values.std(axis=0) / 200**0.5).all()
    reported = np.mean([np.square(trial.errors, dtype=float) for trial in trials], axis=0)
    np.testing.assert_allclose(reported, values.var(axis=0), rtol=0.35)


def test_nothing_is_pruned_in_the_warm_up():
    assert not value(UPDATES[:3], history=replace(warmed_up(), rounds=2)).pruned.any()


def test_et_draws_once_counts_the_pruned_right_and_decays_their_confidence():
    history = warmed_up()
    result = value(
        UPDATES[:3], history=history, **PAPERS | {"pruning": {"mode": "et", "selection": "ignore"}}
    )
    assert result.pruned.tolist() == [[False] * 40 + [True] * 80]
    assert result.judge.shape == (8, 120)
    assert result.judge[:, 40:].all()
    decayed = history.confidence[-1, 40:] * 0.95 ** np.arange(1, 9)[:, None]
    np.testing.assert_allclose(result.confidence[:, 40:], decayed, atol=4)


def test_ee_draws_for_each_coalition_by_its_size():
    pruning = {"mode": "ee", "selection": "random", "judge_rows": 30, "keep": ["1", "0.5", "0"]}
    easy = History(np.ones((30, 120), bool), np.full((30, 120), UNIT), rounds=3)
    counts = value(
        [shaken(BASE, k, 0.01) for k in range(3)], history=easy, **PAPERS | {"pruning": pruning}
    ).pruned.sum(1)
    assert counts[:4].tolist() == [0] * 4
    assert 0 < counts[4:7].min() <= counts[4:7].max() < counts[7] < 120


@pytest.mark.parametrize(
    "scoring", [CoalitionScoring(game="loss"), EvidenceScoring()], ids=["loss", "evidence"]
)
def test_rare_classes_share_a_pot(scoring):
    assert assign_pots(np.repeat(np.arange(5), [50, 3, 40, 6, 1]), 5, scoring) == [0, 2, 1, 2, 2]
    assert assign_pots(np.arange(3), 3, scoring) == [0, 0, 0]
    assert max(assign_pots(np.arange(20_000) % 1000, 1000, scoring)) < 100
