"""Trained ledgers for each rule of scoring, aggregation and payout."""

from contextlib import chdir, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

import ledger as api
from fl_core.misbehaviour import Misbehaviour
from fl_core.weights import Weights
from ledger.chain import statements
from ledger.chain.blocks import Change
from ledger.simulation import simulation
from ledger.storage.home import Home
from tests.golden.format2.keeping import (
    SITES,
    USUAL,
    arrays,
    bank_file,
    command,
    folder,
    keep,
    named,
    points,
    reports,
    trained,
    unproven_reports,
)
from tests.payout.ledgers import member_key

PLAIN = {"standardise": False, "learning_rate": "0.2"}
EARLY = {"warm_up": 1, "judge_rows": 2, "confidence_rows": 3}


def simple(name, sizes=(24, 32, 40, 48), validation=60, factory="linear", spread=2.0, held=None, **keys):
    with folder(name):
        return trained(
            arrays(partial(points, spread=spread), validation, sizes, held) | PLAIN | keys, factory
        )


def paid(golden):
    return sum(golden.expected["amounts"].values())


def runs():
    money = {"period": 2, "base_fee": "0.1", "size_fee": "0.15", "budget": "12345.67"}
    conduct = {"south": "sabotage", "east": "scale", "port": "echo"}
    sizes = (24, 32, 40, 48, 56, 64, 24, 32)
    golden = simple("default", sizes, 150, "deep", rounds=6, joins={"mill": 3}, misbehave=conduct, **money)
    with chdir("default"):
        reports(golden, "south")
        reports(golden, "port", "overview", period=None)
        reports(golden, "north", "second-period", period=2)
        unproven_reports(golden, "mill")
        bank_file(golden, 2)
        command("receipt", "run", "north", "--round", 2, "-o", "north.receipt")
    kinds = get_args(Misbehaviour)
    for part in range(3):
        conduct = dict(zip(SITES, kinds[part::3], strict=False))
        simple(f"conduct-{part + 1}", (24,) * 8, 90, "deep", misbehave=conduct, rounds=3)
    simple("sampled", (24,) * 5, fraction="0.5", rounds=5, period=2, joins={"hill": 3})
    simple("score-every", score_every=2, rounds=5, period=3)
    simple("last-joiner", rounds=4, joins={"west": 4, "east": 2})
    simple("pruning-off", rounds=5, scoring={"pruning": {"mode": "off"}})
    for selection, kept in (("random", "0.6"), ("weighted", "0.1")):
        pruning = EARLY | {"selection": selection, "keep": [kept]}
        simple(f"pruning-{selection}", rounds=4, epochs=3, scoring={"pruning": pruning})
    simple("size-fee", (16, 24, 200), size_fee="1")
    simple("base-fee", (16, 24, 200), base_fee="1", currency="KWD", budget="1000.001")
    simple("paid-by-fedcm", pay_by="fedcm", size_fee="0.3", rounds=3, scoring={"forgetting": "0.4"})
    stretched = {"misbehave": {"north": "scale"}, "factory": "normed", "rounds": 3}
    simple("no-bound", aggregation={"norm_bound": 0}, **stretched)
    simple("tight-bound", (16, 24, 32, 200), aggregation={"norm_bound": "1.1"}, **stretched)
    simple("attention", aggregation={"method": "attention", "noise": "0.01", "step": "0.9"}, **stretched)
    simple("fedavgm", server="fedavgm", server_rate="0.8", server_momentum="0.5", **stretched)
    simple("fedadam", server="fedadam", server_rate="0.1", **stretched)
    simple("attention-fedadam", aggregation={"method": "attention"}, server="fedadam", rounds=3)
    simple("adamw", optimiser="adamw", weight_decay="0.01", schedule="cosine", mixed_precision=True)
    simple("momentum", momentum="0.5", schedule="linear", clip="1.5", proximal="0.01")
    golden = simple("patience", (16, 16), 30, spread=0.5, rounds=30, patience=2, score_every=2, period=4)
    assert golden.expected["audit"]["rounds"] < 30
    with folder("membership"):
        keys = USUAL | PLAIN | named("normed") | arrays(points, 48, (24,) * 5)
        with closing(simulation.Simulation(keys | {"rounds": 9, "joins": {"hill": 2}}, Home())) as federation:
            play_membership(federation)
        keep("normed")


def play_membership(federation):
    """Each action, absence and defect that a simulation has no key for, and an end within a period."""
    clients = federation.clients
    with federation.start(Path("run")) as coordinator:
        chain = coordinator.chain

        def change(action, name, signers, **fields):
            identities, identity = [clients[signer].identity for signer in signers], clients[name].identity
            if action in ("rekey", "recover"):
                identities.append(identity := identity._replace(signer=member_key(f"{name} anew")))
                fields = {"key": identity.signer.public}
            identity = identity._replace(samples=fields.get("samples", identity.samples))
            motion = Change(action=action, member=name, **fields)
            statement = statements.of_change(chain.id, chain.tip, motion)
            coordinator.change_membership(motion, [each.approve(statement) for each in identities])
            clients[name] = replace(clients[name], identity=identity)

        def play(faulty=False):
            federation.enrol(coordinator)
            invitation = coordinator.open_round()
            updates = list(federation.updates(coordinator, invitation, simulation.Watcher()))
            if faulty:
                base, call = invitation.base, invitation.call
                (floats := base.floats.copy())[base.layout.variances] = -1
                negative = Weights.of(base.layout, base.integers, floats).data
                updates[0] = clients["east"].identity.submit(call, negative)
                updates[1] = clients["north"].identity.submit(call, bytes(2**21))
                updates[2] = updates[2]._replace(signature=bytes(64))
            coordinator.close_round(updates)

        play()
        play()
        play(faulty=True)
        change("rekey", "north", ["north"])
        change("recover", "south", ["north", "east", "west", "hill"])
        change("recount", "east", ["north", "south", "east", "west"], samples=70)
        play()
        change("leave", "west", ["west"])
        change("expel", "hill", ["north", "south", "east"])
        play()
        coordinator.end_by([clients[name].identity for name in ("north", "east")])


def edges():
    for count in (1, 2, 9, 20, 40):
        simple(f"{count}-members", [12 + at % 5 for at in range(count)], 45)
    for count in (1, 3, 9, 1100, 2100):
        simple(
            f"{count}-samples", validation=count, rounds=3, classes=range(3), misbehave={"west": "sabotage"}
        )
    assert not paid(simple("nobody", (24, 24), misbehave={"north": "absent", "south": "nan"}))
    assert not paid(simple("no-change", (24, 24), misbehave={"north": "base", "south": "base"}))
    simple("no-signal", spread=0.0, rounds=4, base_fee="0.1")
    for name, spread in (("faint-signal", 0.3), ("weak-signal", 0.6), ("fair-signal", 1.0)):
        conduct = {"west": "random-labels", "hill": "sabotage"}
        simple(name, (40,) * 5, 150, "deep", spread, rounds=5, misbehave=conduct)
    simple("learnt-at-once", (60, 60), 45, spread=4.0, epochs=10, rounds=3)
    simple("tiny-steps", learning_rate="0.00002", rounds=3)
    simple("short-steps", learning_rate="0.0003", rounds=3)
    simple("class-weights", class_weights=["0.5", "4", "1"], rounds=5)

    def skewed(counts):
        def make(rng, _count):
            y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
            return (rng.integers(-4, 5, (len(y), 4)) / 4 + 2 * np.eye(16, 4)[y]).astype(np.float32), y

        return make

    simple("balanced", held=skewed([70, 20, 6]), class_weights="balanced")
    simple("missing-class", held=skewed([30, 0, 30]), classes=range(3), rounds=3)
    simple("one-class", held=skewed([0, 30]), classes=range(3))
    rare = skewed([416, 422, 10, 3, 3, 4, 11, 9, 0, 2, 9, 1, 10, 5, 4, 0])
    simple("rare-classes", factory="many_classes", held=rare, classes=range(16))
    for name, rate in (("diverged", "300"), ("nearly-diverged", "12")):
        golden = simple(name, (24, 32, 40), spread=0.7, learning_rate=rate, rounds=4)
        with chdir(name):
            reports(golden, "north")
    assert api.load_model("diverged/run").diverged


def estimators():
    """The papers' game. Format 1's ledgers hold each estimator's own edges."""
    six = (16, 24, 32, 40, 48, 56)
    with_fees = {"base_fee": "0.1", "size_fee": "0.2", "rounds": 3}
    for name, keys in (("mr", {"budget": "500", "currency": "JPY"}), ("fedcm", with_fees)):
        golden = simple(name, preset=name, misbehave={"west": "scale"}, **keys)
        with chdir(name):
            reports(golden, "north")
    simple("gtg", preset="gtg", validation=90, learning_rate="0.05", **with_fees)
    pruned = {"pruning": EARLY | {"mode": "unbiased"}}
    simple("screened", six[:5], 90, "deep", preset="screened", rounds=3, scoring=pruned)
    for mode, selection in (("ee", "weighted"), ("ee", "ignore"), ("et", "weighted"), ("et", "random")):
        pruning = {"pruning": EARLY | {"selection": selection, "decay": "0.9"}}
        simple(f"{mode}-{selection}", six[:3], 40, preset=f"dpvs-{mode}", rounds=4, scoring=pruning)
    for estimator, more in {
        "paired": {"effort": 2, "shards": 2, "error": "0.01"},
        "exact": {},
        "permutations": {"effort": 2},
        "tmc": {"effort": 2},
        "leave-one-out": {},
    }.items():
        scoring = {"game": "accuracy", "estimator": estimator, "pruning": EARLY} | more
        simple(estimator, six if estimator == "paired" else six[:4], 30, rounds=3, scoring=scoring)
    simple("mr-fedavgm", preset="mr", server="fedavgm", class_weights=["0.5", "4", "1"], score_every=2)
