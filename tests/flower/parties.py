"""The people of a federation, each with a `LEDGER_HOME` of its own, and a transport that needs no network."""

import os
import runpy
import secrets
import socket
from contextlib import ExitStack, chdir, contextmanager, suppress
from decimal import Decimal
from unittest import mock

from ledger.chain.errors import Invalid
from ledger.coordinator.coordinator import Settings, resume
from ledger.flower.client import Client
from ledger.flower.federation import Federation
from ledger.flower.keyring import Keyring
from ledger.flower.local_training import LocalTraining
from ledger.flower.messages import Delivery
from ledger.flower.participation import Participation
from ledger.flower.server import RoundLimits, Server
from ledger.storage.home import Home
from tests.running import ROOT, ledger

EXAMPLE = ROOT / "examples" / "flower_app"
FOUNDERS = ("north", "south", "east")


def free_port():
    """Below the ports that the system hands out, so that it stays free while a coordinator is down."""
    while True:
        port = 20000 + secrets.randbelow(12000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Parties:
    """Everything here is done with the commands that people use."""

    def __init__(self, folder):
        self.folder, self.run = folder, folder / "run"
        with chdir(folder):
            runpy.run_path(str(EXAMPLE / "make_data.py"))

    def home(self, who):
        return Home(self.folder / f"home-{who}")

    def data(self, name):
        return self.folder / f"{name}.npz"

    def command(self, who, *arguments, status=0):
        with mock.patch.dict(os.environ, LEDGER_HOME=str(self.home(who).path)), chdir(self.folder):
            result = ledger(*arguments)
        assert result.status == status, result
        return result

    def federation(self, action, *arguments, status=0):
        return self.command("coordinator", "federation", action, self.run, *arguments, status=status)

    def member(self, who, action, *arguments, status=0):
        """`who` is a member's name, or that and a dot and more for another machine of the same member."""
        return self.command(who, "member", action, who.partition(".")[0], *arguments, status=status)

    def keyring(self, who):
        return Keyring(self.home(who), who.partition(".")[0])

    def own(self, who, ledger=None):
        return Participation.chosen(self.keyring(who), ledger)

    def enrol(self, who):
        self.member(who, "enrol", "--samples", 400, "-o", f"{who}.json")

    def accept(self, who):
        return self.member(who, "accept", self.run / "terms.json", "--yes")

    def found(self, config="", founders=FOUNDERS, rounds=3):
        (self.folder / "ledger.toml").write_text(
            f'validation = "validation.npz"\nvalidation_samples = 100\nstandardise = false\n{config}'
        )
        for name in founders:
            self.enrol(name)
        self.command(
            *("coordinator", "federation", "prepare", *(f"{name}.json" for name in founders)),
            *("--out", self.run, "--config", "ledger.toml", "--address", f"127.0.0.1:{free_port()}"),
            *("--rounds", rounds, "--budget", "9000.01", "--currency", "EUR"),
        )
        for name in founders:
            self.accept(name)

    def propose(self, *arguments, approved_by=()):
        self.federation("propose", *arguments, "-o", "motion.json", "--force")
        for who in approved_by:
            self.member(who, "approve", "motion.json", "--yes")

    def audit(self, witness, *options):
        """As an auditor who holds only a bundle and one member's checkpoint. Returns each member's amount."""
        self.command("coordinator", "export", self.run, "-o", "bundle.zip")
        anchor = ("bundle.zip", "--checkpoint", self.own(witness).final_checkpoint, *options)
        assert self.command("auditor", "verify", *anchor, "--json").json["verdict"] == "verified"
        report = self.command("auditor", "payout", *anchor, "--format", "json").json
        amounts = {payee["id"]: payee["total_minor"] for payee in report["payees"]}
        assert sum(amounts.values()) + report["unallocated_minor"] == 900001
        return amounts


class Node:
    """A member that is switched on. A test may replace `train`, or `alter` what it replies."""

    def __init__(self, parties, who):
        self.keyring, self.held, self.news, self.requests = parties.keyring(who), ExitStack(), [], []
        self.own = parties.own(who)
        self.client = Client(self.own, self.held, self.news.append)
        data = parties.data(self.keyring.name if self.keyring.name in FOUNDERS else "north")
        task = self.own.terms().task_spec()
        self.train = LocalTraining(self.client.chain.genesis, task, data, None, "cpu").train
        self.alter = lambda reply: [reply]
        self.stopped = None


class Room:
    """A transport and a watcher in one. Its clock moves a second for each look, so no test waits."""

    def __init__(self, parties):
        self.parties, self.nodes, self.news, self.blocks = parties, {}, [], []
        self.deliveries, self.now = [], 0

    def start(self, *names):
        for who in names:
            node = Node(self.parties, who)
            self.nodes[node.keyring.enrolment().node] = node
        return node

    def __getitem__(self, who):
        return self.nodes[self.parties.keyring(who).enrolment().node]

    def stop(self, who):
        self.nodes.pop(self.parties.keyring(who).enrolment().node).held.close()

    def close(self):
        for node in self.nodes.values():
            node.held.close()

    @contextmanager
    def host(self, turnout="0.5", run=None, home="coordinator"):
        run, home = run or self.parties.run, self.parties.home(home)
        clock = mock.patch("ledger.flower.exchange.time", mock.Mock(monotonic=lambda: self.now))
        self.deliveries.clear()
        with resume(run, Settings(home, "cpu")) as coordinator, ExitStack() as held, clock:
            yield Server(
                coordinator, Federation.of(run, home), self, RoundLimits(10, Decimal(turnout)), self, held
            )

    def play_out(self):
        with self.host() as server:
            while server.play():
                pass
            return server.finish()

    def connected(self):
        return {key for key, node in self.nodes.items() if not node.stopped}

    def send(self, key, request):
        (node := self.nodes[key]).requests.append(request)
        try:
            replies = node.alter(node.client.answer(request, node.train))
        except Invalid as finding:
            node.stopped, replies = finding, [None]
        self.deliveries += [Delivery(key, reply) for reply in replies]

    def collect(self):
        self.now += 1
        deliveries, self.deliveries = self.deliveries, []
        return deliveries

    def tell(self, news):
        self.news.append(news)

    def closed(self, _chain, block):
        self.blocks.append(block)
