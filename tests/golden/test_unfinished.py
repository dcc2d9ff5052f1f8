"""The runs that each release left unfinished. Every later release must finish them, in their own format."""

from contextlib import ExitStack, closing

import pytest
import torch

import ledger as api
from ledger.chain.keys import sha256
from tests.flower.parties import FOUNDERS, Room
from tests.golden.stored import FORMAT_1, FORMAT_2, amounts, checks, each_format, parties_of
from tests.running import ledger
from tests.service.serving import get, serving
from tests.witnesses.mock import Witness, vkey


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Goes to a fresh copy of an unfinished run, whose options name its files relative to its folder."""

    def enter(archives, name):
        golden = archives.unpack(tmp_path, "unfinished")[name]
        monkeypatch.chdir(golden.folder)
        monkeypatch.setenv("LEDGER_HOME", str(golden.folder / "home"))
        return golden

    return enter


def assert_finished(golden, rounds):
    """It extends the stored checkpoint, and keeps every payment that was settled."""
    assert golden.findings(golden.run) == []
    assert ledger("show", golden.run, "--block", 0, "--json").json["format"] == golden.archives.format
    before, after = golden.payout(golden.bundle), golden.payout(golden.run)
    assert (after["sealed"], after["rounds"]) == (True, rounds)
    settled = [line for line in before["payments"] if line["kind"] == "settled" and line["amount_minor"]]
    assert all(line in after["payments"] for line in settled)
    assert sum(amounts(after).values()) > sum(amounts(before).values())


@pytest.mark.parametrize(
    ("archives", "name"),
    [
        *FORMAT_1.cases(["stopped-train", "stopped-idle-options", "stopped-dataset"], 3),
        *FORMAT_2.cases(["stopped-train", "stopped-sampled", "stopped-dataset"], 3),
    ],
)
def test_train_resumes(stopped, archives, name):
    golden = stopped(archives, name)
    result = ledger("train", "--out", "run", "--resume", *golden.model)
    assert result.status == 0, result
    assert_finished(golden, 5)
    for report in golden.folder.glob("report*.[chjx]*"):  # all but the table
        assert golden.findings(golden.run, "--report", report, level="chain") == []


def test_a_home_keeps_its_trust_its_audits_and_its_tokens(stopped, monkeypatch):
    golden = stopped(FORMAT_2, "stopped-train")
    with serving(golden.run) as service:
        token = (golden.folder / "auditor.token").read_text().strip()
        assert [get(service, "/api/runs/run/members", one).status_code for one in (token, "x")] == [200, 401]
    monkeypatch.setattr("contrib.evaluator.evaluator.Evaluator.cells", None)  # nothing is measured again
    assert checks(ledger("verify", "run", "--resume", "--json").json) == ["unsealed"]


@each_format
def test_a_loop_of_ones_own_resumes(stopped, archives):
    golden = stopped(archives, "stopped-start")
    with api.resume("run", device="cpu") as run:
        assert run.rounds == range(4, 6)
        for _ in run.rounds:
            models = {name: run.model() for name in run.invited}
            for name, model in models.items():
                x, y = run.read(f"{name}.csv")
                torch.nn.functional.cross_entropy(model(x), y).backward()
                torch.optim.SGD(model.parameters(), lr=0.2).step()
            run.record(models)
    assert_finished(golden, 5)


def play_out(parties, golden):
    with closing(Room(parties)) as room:
        room.start(*FOUNDERS)
        room.play_out()
    assert [[update.member for update in block.admitted] for block in room.blocks] == [list(FOUNDERS)] * 2
    assert_finished(golden, 3)
    assert all(parties.audit("south").values())


@each_format
def test_a_federation_resumes_and_carries_the_motion_that_waited(tmp_path, archives):
    play_out(*parties_of(archives, tmp_path, "unfinished", "stopped-federation"))
    members = ledger("show", tmp_path / "stopped-federation/run", "--json").json["members"]
    assert [member["samples"] for member in members] == [800, 400, 400]


def test_a_witnessed_federation_resumes_and_carries_the_objection_that_waited(tmp_path):
    parties, golden = parties_of(FORMAT_2, tmp_path, "unfinished", "stopped-witnessed")
    dropped, policy = sha256(parties.own("east").unrecorded(1).read_bytes()), parties.folder / "policy"
    with ExitStack() as held:
        witnesses = [held.enter_context(Witness(f"{name}.example.org")) for name in "abc"]
        lines = [f"witness {one.name[0]} {vkey(one.name)} {one.url}" for one in witnesses]
        policy.write_text("\n".join([*lines, *policy.read_text().splitlines()[3:]]))
        log = parties.federation("witnesses", policy).out.split()[-1]
        for witness in witnesses:
            witness.add_log(log)
        play_out(parties, golden)
    audit = golden.audit(golden.run, level="chain")
    assert [(one["member"], one["digest"]) for one in audit["objections"]] == [("east", dropped.hex())]
    assert audit["witnessed"][0] == golden.expected["audit"]["witnessed"][0]
