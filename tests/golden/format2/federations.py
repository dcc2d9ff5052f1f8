"""Ledgers with what their people keep beside them: real federations, second years, and unfinished runs."""

import os
import shutil
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import ledger as api
from ledger.simulation import simulation
from tests.data.made_up import patients
from tests.flower.parties import FOUNDERS, Parties, Room
from tests.golden.format2.keeping import (
    USUAL,
    bank_file,
    command,
    folder,
    keep,
    named,
    points,
    reports,
    scratch,
    trained,
)
from tests.golden.stored import FORMAT_1, FORMAT_2
from tests.witnesses.mock import Witness, vkey

STOPPED = {"rounds": 5, "period": 2, "budget": "1000.01", "base_fee": "0.05", "size_fee": "0.1"}


def home(path):
    return mock.patch.dict(os.environ, LEDGER_HOME=str(Path(path).resolve()))


def parties_here():
    parties, rng = Parties(Path.cwd()), np.random.default_rng(0)
    for name in (*FOUNDERS, "validation"):
        x, y = points(rng, 400)
        np.savez(f"{name}.npz", x=x, y=y)
    return parties


@contextmanager
def witnessed(parties, config, rounds):
    """A founded federation, with two of three witnesses for a quorum."""
    with ExitStack() as held:
        witnesses = [held.enter_context(Witness(f"{name}.example.org")) for name in "abc"]
        lines = [f"witness {one.name[0]} {vkey(one.name)} {one.url}" for one in witnesses]
        Path("policy").write_text("\n".join([*lines, "group most 2 a b c", "quorum most"]))
        parties.found(f'witnesses = "policy"\n{config}', rounds=rounds)
        for at, witness in enumerate(witnesses):
            witness.add_log(parties.federation("witnesses").out.split()[-1])
            witness.clock = lambda at=at, own=witness: 1_750_000_000 + 1000 * at + len(own.cosigned)
        yield held.enter_context(closing(Room(parties)))


def drop(node, *rounds):
    """The coordinator does not record the member's updates for these rounds."""

    def alter(reply):
        dropped = reply.answer and reply.answer.round in rounds
        return [reply.model_copy(update={"answer": None, "update": None}) if dropped else reply]

    node.alter = alter


def play(room, rounds=1):
    with room.host() as server:
        for _ in range(rounds):
            server.play()


def federations():
    config = 'period = 2\nfreeze = ["1"]'
    with folder("federation"), witnessed(parties := parties_here(), config, 9) as room:
        room.start(*FOUNDERS)
        drop(room["east"], 1, 5)
        drop(room["south"], 2)
        play(room, 2)
        parties.enrol("west")
        parties.accept("west")
        parties.propose("join", "west.json", approved_by=["north", "south"])
        room.start("west")
        play(room)
        parties.member("north", "rekey")
        parties.propose("recount", "south", "--samples", 500, approved_by=["north", "east", "west"])
        play(room)
        parties.propose("end", 5, approved_by=["north", "south", "west"])
        assert room.play_out()[1] == []
        with home("home-coordinator"):
            golden = keep()
            assert {one["block"] is None for one in golden.expected["audit"]["objections"]} == {
                True,
                False,
            }
            reports(golden, "east")
            bank_file(golden, 3)
        second_year(parties, room)
    with folder("after-format-1"):
        shutil.copy(FORMAT_1.unpack(scratch(), "models")["table"].bundle, "previous.zip")
        data = FORMAT_1.unpack(scratch(), "unfinished")["stopped-train"].folder
        clients = {name: data / f"{name}.csv" for name in FOUNDERS}
        trained({"previous": "previous.zip", "validation": data / "validation.csv", "client": clients})


def second_year(parties, room):
    """In a copy, so that the first year's folder stays as its members left it."""
    room.close()
    copy = shutil.copytree(parties.folder, scratch() / "parties")
    parties.folder, parties.run = copy, copy / "second"
    x, y = points(np.random.default_rng(1), 90)
    np.savez(copy / "new.npz", x=x, y=y)
    parties.command(
        *(
            "coordinator",
            "federation",
            "prepare",
            "--previous",
            "run",
            "--out",
            "second",
            "--without",
            "east",
        ),
        *("--validation", "new.npz", "--rounds", 2, "--budget", "9000.01"),
    )
    with closing(Room(parties)) as room:
        for name in ("north", "south", "west"):
            parties.accept(name)
            room.start(name)
        assert room.play_out()[1] == []
    with folder("../second-year"), home(copy / "home-coordinator"):
        shutil.copytree(parties.run, "run")
        shutil.copy(copy / "ledger.zip", "previous.zip")
        keep()


class Stop(simulation.Watcher):
    def closed(self, chain, block):
        if block.round == 3:
            raise KeyboardInterrupt


@contextmanager
def own_home(name):
    """The options that it keeps name their files relative to the ledger's folder."""
    with folder(name), home("home"):
        yield
        for memo in Path().glob("home/runs/*/memo"):
            memo.write_text(memo.read_text().replace(f"{Path.cwd()}/", "").replace(f"{FORMAT_2.folder}/", ""))


def stopped(keys, factory=None):
    with suppress(KeyboardInterrupt):
        simulation.train("run", USUAL | STOPPED | named(factory) | keys, watcher=Stop())
    return keep(factory, findings=["unsealed"])


def tables(*names):
    for seed, name in enumerate(("validation", *names)):
        patients(45, seed).drop(columns="cost").to_csv(f"{name}.csv", index=False)
    return {
        "validation": "validation.csv",
        "label": "outcome",
        "client": {name: f"{name}.csv" for name in names},
    }


def unfinished():
    with own_home("stopped-train"):
        keys = {"joins": {"east": 5}, "server": "fedadam", "class_weights": "balanced", "schedule": "linear"}
        reports(stopped(tables(*FOUNDERS) | keys), "north")
        Path("auditor.token").write_text(command("token", "add", "run", "auditor", "--auditor").out)
    with own_home("stopped-sampled"):
        stopped(tables(*FOUNDERS, "west") | {"fraction": "0.5", "patience": 4, "freeze": "1"})
    with own_home("stopped-dataset"):
        stopped({"dataset": "iris", "clients": 3, "seed": 7, "preset": "dpvs-et"}, "linear")
    with own_home("stopped-start"):
        members = dict.fromkeys(tables("north", "south")["client"], 45)
        with api.start("run", members, "validation.csv", label="outcome", device="cpu", **STOPPED) as run:
            for _ in range(3):
                copies = {name: run.model() for name in run.invited}
                for name, model in copies.items():
                    x, y = run.read(f"{name}.csv")
                    torch.nn.functional.cross_entropy(model(x), y).backward()
                    torch.optim.SGD(model.parameters(), lr=0.2).step()
                run.record(copies)
        keep(findings=["unsealed"])
    with folder("stopped-federation"):
        (parties := parties_here()).found("period = 2\n")
        with closing(Room(parties)) as room:
            room.start(*FOUNDERS)
            play(room)
        parties.propose("recount", "north", "--samples", 800, approved_by=FOUNDERS)
        with home("home-coordinator"):
            keep(findings=["unsealed"])
    with folder("stopped-witnessed"):
        with witnessed(parties_here(), 'period = 1\nserver = "fedavgm"', 3) as room:
            room.start(*FOUNDERS)
            drop(room["east"], 1)
            play(room)
        with home("home-coordinator"):
            keep(findings=["unsealed"])
