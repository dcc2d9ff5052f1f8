"""Ledgers that no honest training made: those with made-up scores, and those that must be refused."""

import shutil
from decimal import Decimal
from pathlib import Path
from unittest import mock

import numpy as np

from contrib.evaluator.evaluator import Evaluator
from contrib.evidence.findings import FOLDS, Findings
from contrib.evidence.scores import EvidenceScores
from contrib.meter import TOLERANCE, kind_of
from contrib.scoring_rules import SCORE_UNIT
from ledger.chain.blocks import Objection
from ledger.simulation import simulation
from tests.audit.forging import (
    OTHER,
    RUN,
    Forger,
    changed,
    early_seal,
    execute,
    identities,
    membership,
    train,
)
from tests.golden.format2.keeping import (
    SITES,
    USUAL,
    arrays,
    folder,
    keep,
    named,
    points,
    reports,
)
from tests.golden.format2.tasks import masks
from tests.payout.ledgers import made_up

HUGE = 10**15 - 1
#: Where a finding's total is drawn, for each round that it sums. The others are drawn from 0 to 1.2.
RANGES = {
    "rounds": (1, 1),
    "par": (0.8, 1),
    "evidence": (-0.2, 1.8),
    "strength": (0, 30),
    "resolution": (0, 30_000),
    "help": (-2, 2.5),
    "rescaled_help": (-2, 2.5),
    "progress": (0, 0.01),
    "undoing": (-0.004, 0.005),
    "diverged": (0, 0),
}


def drawn(rng, **ranges):
    """[member, finding], which spread over every ramp of the rule."""
    low, high = np.array([(RANGES | ranges).get(name, (0, 1.2)) for name in Findings._fields]).T
    rounds = rng.choice([1, 3, 4, 5, 5], (len(SITES), 1))
    return np.rint(rng.uniform(low, high, (len(SITES), len(low))) * rounds * 2**12) / 2**12


def scored(name, standings, **payout):
    """A chain with no blobs, and a period for each standing, which is the members' totals after a round."""
    money, before = {"budget_minor": HUGE, "period": 1} | payout, 0
    with folder(name):
        with made_up(Path("run"), SITES, rounds=len(standings), **money) as run:
            for standing in standings:
                totals = (standing * SCORE_UNIT).astype(np.int64)
                rows, before = dict(zip(SITES, (totals - before).tolist(), strict=True)), totals

                def scores(member, *_, rows=rows):
                    row = rows[member]
                    folds = [[value + value // 64 * (fold % 3 - 1) for value in row] for fold in range(FOLDS)]
                    found = dict(zip(Findings._fields, row, strict=True))
                    return EvidenceScores(
                        member=member, kept=SCORE_UNIT, fedcm=0, without_folds=folds, **found
                    )

                run._scores = scores
                run.play()
        golden = keep(level="chain")
        if len(standings) == 1:
            reports(golden, "south")


def shares():
    rng, nothing, little = np.random.default_rng(0), (0, 0), (0, 0.15)
    scored("shares", [drawn(rng)], base_fee="0.125", size_fee="0.25")
    scored("drawn-scores", [drawn(rng) for _ in range(10)])
    scored("unresolved", [drawn(rng, resolution=(0, 1500), strength=(0, 3)) for _ in range(10)])
    scored("partly-earned", [drawn(rng, real_step=little), drawn(rng, improved=little)])
    scored("diverged-scores", [drawn(rng, diverged=(0, 1), much_improved=little)])
    scored("no-evidence", [drawn(rng, evidence=(-1, 0), effect=nothing)], base_fee="0.01")
    scored("all-forfeit", [drawn(rng, undoing=(1, 1))], size_fee="0.01")
    scored("equal-remainders", [np.ones((len(SITES), len(Findings._fields)))] * 3, budget_minor=10)
    with folder("rotation"):
        with made_up(Path("run"), SITES[:5], rounds=12, fraction="0.3", period=5) as run:
            run.play(6, absent=["south"], rejected=["east"])
            run.join("lake")
            run.play(5)
            run.end_early()
        keep(level="chain")
    with folder("no-round"):
        with made_up(Path("run"), SITES[:2], base_fee="0.5", size_fee="0.5") as run:
            run.end_early()
        keep(level="chain")
    with folder("unwitnessed"):
        with made_up(Path("run"), SITES[:2], period=2, witnessed=True) as run:
            run.clock = 1_800_000_000
            run.play(2)
            run.clock = None
            run.play(2)
        keep(level="chain", findings=["unwitnessed"])


def objecting(name, *rounds):
    objections = tuple(Objection(round=number, digest=OTHER) for number in rounds)
    return identities()[name]._replace(objections=objections)


def recount(*signers):
    return membership([1, 2, 3, *signers], action="recount", member="client-1", samples=7)


def more(value):
    return value + 1


def refused():
    """Each is signed by the coordinator. The blocks are genesis, two rounds, a settlement and the seal."""
    keys = RUN | named("linear") | {"rounds": 2, "server": "fedavgm", "misbehave": {"client-4": "absent"}}
    with folder("honest"):
        honest = train(Path("run").resolve(), keys)
        keep("linear")

    def forged(name, check, level, forge, previous=False):
        with folder(name):
            forge(Forger(shutil.copytree(honest, Path("run"))))
            if previous:
                shutil.copy(honest.with_name("ledger.zip"), "previous.zip")
            keep("linear", level, check)

    def edit(height, path, value):
        return lambda forger: forger.edit(height, path, value)

    def genesis(path, value):
        return lambda forger: forger.write([changed(forger.blocks[0], path, value)])

    def after_round_1(*blocks):
        return lambda forger: forger.write([*forger.blocks[:2], *blocks])

    def other_task(forger):
        forger.write([changed(forger.with_task({}), "task.outputs", 4)])

    def forked(forger):
        (note,) = execute(forger.run, "SELECT note FROM checkpoints WHERE size = 5")[0]
        forger.edit(2, "scores.0.fedcm", more)
        execute(forger.run, "UPDATE checkpoints SET note = ? WHERE size = 5", note)

    stripped = recount(objecting("client-4", 1))
    for name, case in {
        "fees-over-all": ("encoding", "chain", genesis("rules.payout.size_fee", Decimal(2))),
        "odd-policy": ("policy", "chain", genesis("witnesses", "quorum nobody\n")),
        "no-notes": ("notes", "chain", edit(2, "notes", None)),
        "other-secret": ("secret", "chain", edit(2, "secret", OTHER)),
        "other-seed": ("seed", "chain", edit(2, "seed", OTHER)),
        "other-update": ("update-signature", "chain", edit(2, "updates.0.digest", OTHER)),
        "overpaid": ("settlement", "chain", edit(3, "payments.0.amount", more)),
        "other-totals": ("seal", "chain", edit(4, "unallocated", more)),
        "lone-end": ("quorum", "chain", after_round_1(early_seal([1]))),
        "not-absent": ("objection", "chain", after_round_1(recount(objecting("client-3", 1)))),
        "early-objection": ("objection", "chain", after_round_1(recount(objecting("client-4", 2)))),
        "repeated-objection": ("objection", "chain", after_round_1(stripped, stripped)),
        "cut-objection": (
            *("approval", "chain"),
            after_round_1(lambda chain: changed(stripped(chain), "approvals.3.objections", ())),
        ),
        "forked": ("fork", "chain", forked),
        "no-predecessor": ("predecessor", "chain", genesis("nonce", OTHER), True),
        "other-outline": ("task", "full", other_task),
        "other-evidence": ("score", "full", edit(2, "scores.0.evidence", more)),
        "other-fold": ("score", "full", edit(2, "scores.1.without_folds.3.2", more)),
        "other-metric": ("metrics", "full", edit(2, "metrics.macro_f1", more)),
        **{
            f"earlier-{field}": (check, "full", edit(2, field, getattr(Forger(honest).blocks[1], field)))
            for field, check in (("model", "aggregate"), ("moments", "aggregate"), ("notes", "matrices"))
        },
    }.items():
        forged(name, *case)
    with folder("cut-short"):
        shutil.copytree(honest, "run")
        execute(Path("run"), "DELETE FROM blocks WHERE height = 4")
        keep("linear", "chain", "truncated")
    for beyond in (None, "gain", "dice", "predicted"):
        make, factory, task = (
            (points, "linear", None) if beyond == "predicted" else (masks, "pixels", "segmentation")
        )
        with folder(f"beyond-{beyond}" if beyond else "at-tolerance"):
            with mock.patch.object(Evaluator, "cells", nudged(beyond)):
                keys = arrays(make, 24, (16, 24)) | {"task": task, "rounds": 1}
                simulation.train("run", USUAL | named(factory) | keys)
            keep(factory, refused=beyond and "measurement")


def nudged(beyond, usual=Evaluator.cells):
    """Measuring with a first cell that is off by just what is allowed, or for one quantity by a unit more."""

    def cells(self, grids):
        found = usual(self, grids)
        for grid, values in zip(grids, found, strict=True):
            (first := np.zeros(grid.shape[1:], bool))[0, 0] = True
            for at, kind in enumerate(map(kind_of, grid.quantities)):
                if kind in ("gain", "dice", "predicted") and grid.wanted is None:
                    values[at, 0, 0] = self.precisely(grid, first)[at, 0] + TOLERANCE[kind] + (kind == beyond)
        return found

    return cells
