"""docs/replay.md is true, and is enough: the game `evidence`, written from it, gives our every bit."""

import re
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from torch import nn

from contrib.evidence.rule import EvidenceRule
from contrib.evidence.shares import split_of
from contrib.pots import Pots
from contrib.scoring import Scoring
from contrib.scoring_rules import EvidenceScoring
from contrib.valuation import History
from fl_core.modules import layout_of
from fl_core.rules import AggregationRules
from fl_core.weights import Weights
from tests.audit import stranger
from tests.audit.forging import train
from tests.audit.test_format import foreign_imports
from tests.evidence import stranger_rule, worked
from tests.evidence.stranger_rule import FINDINGS, Replay, Round, fix, normal
from tests.golden.make import MODEL
from tests.running import ROOT

PAGE = (ROOT / "docs" / "replay.md").read_text()
EXAMPLE = PAGE.partition("### A worked example")[2].partition("\n## ")[0]
ROWS = {name: cells.split(" | ") for name, cells in re.findall(r"^\| `(\w+)` \| (.*) \|$", EXAMPLE, re.M)}
FOUND = {name: list(map(int, ROWS[name])) for name in FINDINGS}
ACCOUNTS = {name: list(map(float, ROWS[name])) for name in ("rating", "low", "high", "part")}
COUNTS = {"A": 100, "B": 300, "C": 100}
RUN = {"dataset": "digits", "learning_rate": "0.2", "device": "cpu"}


def test_the_second_rule_imports_nothing_of_ours():
    assert foreign_imports(stranger_rule) == {"msgpack", "numpy"}


def made_up(columns, counts, number=1, notes=None, length=1):
    """The worked example's round, with these columns and members, and updates of this length."""
    samples, axes = len(columns[0]), np.eye(len(counts) + 1)
    start = Round(
        number=number,
        seed=bytes(32),
        rules={
            "aggregation": {"norm_bound": "2", "step": "1.2"},
            "scoring": {"every": 1, "forgetting": "0.7"},
        },
        pots=np.arange(samples) % 2,
        chance=np.ones(samples),
        models=[[10 * axes[0]]],
        updates={name: [10 * axes[0] + length * axis] for name, axis in zip(counts, axes[1:], strict=True)},
        counts=counts,
        notes=notes,
        impacts={},
    )
    tables = [
        np.full(samples, 3 * 2**18, "<i4"),  # the new model's losses, judge bits and confidences
        np.zeros(samples, "u1"),
        np.zeros(samples, "<i4"),
        np.full(samples * (number == 1), 2**20, "<i4"),  # the initial model's losses
        np.full((1 + len(counts), min(samples, 32)), 2**17, "<i4"),  # the moves
        np.array(columns, "<i4"),
        np.zeros(len(counts), "<i4"),  # the ratios
    ]
    return Replay(start, b"".join(table.tobytes() for table in tables))


def columns_of(samples, lifts):
    drawn = (normal(bytes(32), f"column {at + 1}", samples) for at in range(4 + len(lifts)))
    return [fix(column, 2**16) + lift for column, lift in zip(drawn, (0, 0, 0, 0, *lifts), strict=True)]


def test_the_second_rule_gives_the_worked_example():
    scores = made_up(columns_of(400, (2**15, 2**14 + 2**13, 0)), COUNTS).scores
    assert {name: [entry[name] for entry in scores] for name in FINDINGS} == FOUND
    lines, earned = stranger.weigh([entry | {"count": COUNTS[entry["member"]]} for entry in scores])
    assert ({name: [getattr(line, name) for line in lines] for name in ACCOUNTS}, earned) == (ACCOUNTS, 1)


def test_we_give_the_worked_example():
    scores, tally = worked.worked_example()
    assert {name: [getattr(entry, name) for entry in scores] for name in FINDINGS} == FOUND
    split = split_of(tally)
    assert [each.tolist() for each in (split.rating, split.low, split.high, split.parts)] == [
        *ACCOUNTS.values()
    ]
    assert split.earned == 1


def agreed(columns, counts, first=1, length=1):
    """Asserts that both rules make the same of a made-up round 4, and gives its first scores.

    `first` is the initial model's mean loss. The new model's is 0.75.
    """
    samples, axes = len(columns[0]), np.eye(len(counts) + 1, dtype=np.float32)
    notes = int(first * 2**20 * samples).to_bytes(8, "little") * 2
    layout, pots = layout_of(nn.Linear(len(axes), 1, bias=False)), Pots(np.arange(2), np.arange(samples) % 2)
    base, *sent = (Weights.of(layout, np.zeros(0, int), 10 * axes[0] + length * x) for x in (0, *axes[1:]))
    history = replace(History.empty(samples), rounds=3, notes=notes)
    ours = Scoring(EvidenceScoring(), AggregationRules(), pots, EvidenceRule(), 1).play(
        base, dict(zip(counts, sent, strict=True)), counts, history, bytes(32), worked.MadeUp(columns)
    )
    theirs = made_up(columns, counts, 4, notes, length)
    assert theirs.scores == [entry.model_dump(mode="json") for entry in ours.scores]
    assert theirs.notes == ours.valuation.notes
    return ours.scores[0]


def uneven():
    """One player's gains have two spikes, and another's are mostly rounding."""
    columns = columns_of(400, (2**14, 2**14, 2**14, 2**14, 2**14))
    columns[4][:2], columns[5] = (2**23, -(2**23)), columns[5] // 2**10
    return columns


MADE_UP = {
    "fewer samples than folds": columns_of(5, (2**16, 2**15)),
    "one faint player": columns_of(300, (2**13,)),
    "more samples than the notes keep": columns_of(2500, (2**12, 2**11, -(2**11), 0)),
    "nearly all explained": columns_of(400, (2**22, 2**23, 2**15)),
    "uneven": uneven(),
}


@pytest.mark.parametrize("columns", MADE_UP.values(), ids=MADE_UP)
def test_both_rules_agree_on_made_up_measurements(columns):
    counts = {f"m{at}": 10 + 50 * at**3 for at in range(len(columns) - 4)}
    assert agreed(columns, counts).rounds == 2**32


@pytest.mark.parametrize(
    ("first", "length", "diverged"),
    [
        (0.32, 1, True),
        (0.33, 1, False),
        (0.751, 1, False),
        (0.78, 10.5, True),
        (0.8, 10.5, False),
        (0.93, 29, False),
        (0.93, 31, True),
        (0.95, 31, False),
    ],
)
def test_both_rules_agree_near_the_thresholds(first, length, diverged):
    found = agreed(columns_of(400, (8000, 8000, 2000)), COUNTS, first, length)
    assert found.has_diverged == diverged
    assert 0 < found.real_step < 2**32


def replayed(folder, options):
    """Trains, and asserts that each round's scores and notes follow from its blobs. Gives the replays."""
    run = train(folder / "run", RUN | options)

    def blob(digest):
        return (run / "blobs" / digest.hex()).read_bytes()

    blocks = [msgpack.unpackb(body) for body, _ in stranger.read_blocks(run)]
    rounds = list(stranger_rule.replay(blocks, blob))
    assert len(rounds) == options["rounds"]
    for block, replay in rounds:
        assert replay.scores == block["scores"]
        assert replay.notes == blob(block["notes"])
        assert np.packbits(~replay.drawn).tobytes() == blob(block["pruned"])
    return [replay for _, replay in rounds]


def test_a_run_with_pruning_a_late_joiner_and_cheats(tmp_path):
    misbehave = {"client-2": "base", "client-3": "sabotage", "client-4": "scale"}
    rounds = replayed(tmp_path, {"clients": 6, "rounds": 7, "joins": {"client-6": 5}, "misbehave": misbehave})
    assert [len(each.players) for each in rounds] == [4, 4, 4, 4, 5, 5, 5]
    assert [each.publics for each in rounds] == [1, 2, 3, 4, 5, 5, 5]
    assert [each.drawn.all() for each in rounds] == [True] * 3 + [False] * 4
    _, idle, saboteur, scaler, *_ = rounds[1].scores
    assert idle["effect"] == 0 < idle["par"]
    assert saboteur["undoing"] > 0
    assert scaler["kept"] < 2**32


@pytest.mark.parametrize("members", [10, 19])
def test_a_run_with_more_members_than_places(tmp_path, members):
    rounds = replayed(tmp_path, {"clients": members, "rounds": 2})
    assert [len(each.players) for each in rounds] == [members] * 2


def test_a_run_with_skipped_rounds_buffers_and_attention(tmp_path):
    scoring = {"every": 2, "pruning": {"selection": "random", "warm_up": 1, "judge_rows": 1}}
    options = {"model": MODEL, "aggregation": {"method": "attention"}, "misbehave": {"client-1": "scale"}}
    rounds = replayed(tmp_path, {"clients": 3, "rounds": 4, "scoring": scoring} | options)
    assert [len(each.players) for each in rounds] == [0, 3, 0, 3]
    assert not rounds[-1].drawn.all()


def test_a_run_with_rounds_that_admit_nothing(tmp_path):
    options = {"clients": 2, "fraction": "0.5", "misbehave": {"client-1": "absent"}, "model": "cnn"}
    assert sorted(len(each.scores) for each in replayed(tmp_path, {"rounds": 4} | options)) == [0, 0, 1, 1]


def test_a_run_that_diverges(tmp_path):
    (only,) = replayed(tmp_path, {"rounds": 1, "learning_rate": "2"})
    assert only.scores[0]["diverged"] == 2**32
