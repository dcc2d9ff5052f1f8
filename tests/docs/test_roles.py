"""One federation, from the coordinator's, the member's, the auditor's and the treasurer's own pages.

The only changes to their text are a free port, the ledger's id for ID, and the other members' names.
"""

import csv
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, closing, suppress
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from unittest import mock

import pytest

from tests.docs.pages import blocks, commands, section, type_in
from tests.flower.machines import PATIENCE, Machines
from tests.flower.parties import FOUNDERS, Parties, Room, free_port
from tests.running import ROOT, require

COORDINATOR = section("coordinator.md", "From enrolment to the seal")
PREPARE, RUN, EXPORT = blocks(COORDINATOR, "sh")
ENROL, JOIN, AFTERWARDS = blocks(section("member.md", "From enrolment to your statement"), "sh")


class Readers(Parties):
    """They share a folder, and have followed their pages until the terms are out."""

    def __init__(self, folder):
        self.folder, self.run, self.id = folder, folder / "run", ""
        with chdir(folder):
            runpy.run_path(str(ROOT / re.search(r"`python (\S+)`", COORDINATOR)[1]))
        for name in FOUNDERS:
            self.type(name, ENROL.replace("north", name))
        (config,) = blocks(COORDINATOR, "toml")
        (folder / "ledger.toml").write_text(config.replace("9092", str(free_port())))
        self.id = re.search(r"(?m)^ledger +(\w+)", self.type("coordinator", PREPARE)[0].out)[1]
        shutil.copy(self.run / "terms.json", folder)

    def data(self, name):
        return self.folder / f"{name}.csv"

    def filled(self, script):
        return re.sub(r"\bID\b", self.id, script)

    def type(self, who, *scripts, statuses=None):
        home = mock.patch.dict(os.environ, LEDGER_HOME=str(self.home(who).path))
        with home, chdir(self.folder), mock.patch("sys.stdin", StringIO("y\n")):
            return type_in(*map(self.filled, scripts), statuses=statuses)

    def follow(self, who, page, heading, statuses=None):
        return self.type(who, *blocks(section(page, heading), "sh"), statuses=statuses)


def in_one_process(readers):
    """`join` and `run` give way to the transport of the tests."""
    for name in FOUNDERS:
        readers.accept(name)
    with closing(Room(readers)) as room:
        room.start(*FOUNDERS)
        room.play_out()


def over_flower(readers):
    """East trains with the page's script."""
    own = section("member.md", "With your own script").replace("north", "east")
    readers.type("east", blocks(own, "sh")[0])
    with closing(Machines(readers)) as machines:
        machines.start("coordinator", *commands(RUN)[0][1:])
        for name in ("north", "south"):
            machines.start(name, *commands(readers.filled(JOIN.replace("north", name)))[0][1:], "--yes")
        machines.spawn("east", sys.executable, "-c", *blocks(own, "python"))
        machines.wait_for_all()


@pytest.fixture(scope="module", params=[in_one_process, pytest.param(over_flower, marks=pytest.mark.full)])
def sealed(request, tmp_path_factory):
    """The coordinator has sent its bundle, and north its checkpoint."""
    request.param(readers := Readers(tmp_path_factory.mktemp("federation")))
    readers.type("coordinator", EXPORT)
    status = readers.member("north", "status").out
    shutil.copy(re.search(r"\S+final\.checkpoint", status)[0], readers.folder)
    return readers


def test_the_member_gets_its_statement_and_the_model(sealed):
    _, statement, _ = sealed.type("north", AFTERWARDS)
    assert re.search(r"It gets [\d,.]+ EUR", statement.out)
    sealed.command("coordinator", "model", "run", "-o", "recorded.safetensors")
    ours, recorded = (sealed.folder / f"{name}.safetensors" for name in ("model", "recorded"))
    assert ours.read_bytes() == recorded.read_bytes()


def test_the_auditor_verifies(sealed):
    _, verified = sealed.follow("auditor", "auditing.md", "From a bundle to a verdict")
    assert verified.out.startswith("VERIFIED at level full")
    assert "countersigned by north" in verified.out


def test_an_audit_in_parts(sealed):
    _, rest = sealed.follow("patient auditor", "auditing.md", "Levels", statuses=[3, 0])
    assert "2 rounds passed here before" in rest.out


def test_checkpoints_receipts_and_a_public_bundle(sealed):
    sealed.command("coordinator", "keygen", "-o", "coordinator.pub")
    for heading in ("Checkpoints", "Receipts", "Publishing a ledger"):
        sealed.follow("anyone", "auditing.md", heading)
    public = sealed.command("anyone", "verify", "public.zip", "--ledger", sealed.id, "--level", "chain")
    assert public.out.startswith("VERIFIED")


def test_the_treasurer_pays_the_budget(sealed):
    (payees,) = blocks(section("payouts.md", path := "From a bundle to the bank"), "csv")
    (sealed.folder / "payees.csv").write_text(payees)
    sealed.follow("treasurer", "payouts.md", path)
    rows = csv.DictReader((sealed.folder / "pay.csv").read_text().splitlines())
    paid = {row["id"]: int(row["amount_minor"]) for row in rows if row["kind"] == "settled"}
    assert paid == pytest.approx(dict.fromkeys(FOUNDERS, 300_000), rel=0.2)
    assert "<CtrlSum>9000.00</CtrlSum>" in (sealed.folder / "pay.xml").read_text()
    sealed.follow("auditor", "payouts.md", "Checking a report")


def test_a_second_year(sealed):
    shutil.copy(sealed.folder / "validation.csv", sealed.folder / "validation-2.csv")
    (prepared,) = sealed.follow("coordinator", "coordinator.md", "A second year")
    assert re.search(f"follows +{sealed.id}", prepared.out)


def test_the_motions(tmp_path):
    readers = Readers(tmp_path)
    readers.enrol("west")
    readers.member("east.new", "enrol", "--samples", 400, "-o", "east-new.json")
    readers.follow("coordinator", "coordinator.md", "Changing the membership")
    (status,) = readers.follow("coordinator", "coordinator.md", "During the run")
    assert len(re.findall("(?m)^motion", status.out)) == 4


@pytest.mark.full
@pytest.mark.parametrize(
    ("example", "page", "heading", "libraries"),
    [
        ("flower_app", "coordinator.md", "An existing Flower app", ()),
        ("own_script", "member.md", "With your own script", ("lightning", "opacus")),
    ],
    ids=["flower_app", "own_script"],
)
def test_an_example_runs_in_a_shell(example, page, heading, libraries, tmp_path):
    for library in libraries:
        require(find_spec(library), f"{library} is not installed")
    shutil.copytree(ROOT / "examples" / example, tmp_path, dirs_exist_ok=True)
    with Path("ledger.toml").open("a") as config:
        config.write(f'address = "127.0.0.1:{free_port()}"\n')
    script = f'python() {{ "{sys.executable}" "$@"; }}\nledger() {{ python -m cli "$@"; }}\n'
    script += blocks(section(page, heading), "sh")[-1] + "wait"
    env = os.environ | {"LEDGER_HOME": str(tmp_path / "home"), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(["bash", "-ec", script], env=env, start_new_session=True) as shell:
        try:
            assert shell.wait(PATIENCE) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert Path("run/final.checkpoint").read_text().count("fl-ledger/member/") == 3
