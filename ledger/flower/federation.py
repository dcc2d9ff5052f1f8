"""What the coordinator keeps beside a ledger, in `LEDGER_HOME`. The audit relies on none of it."""

import copy
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from fl_core.errors import InputError
from fl_core.schema import validated
from ledger.chain import keys
from ledger.chain.blocks import Change, Member
from ledger.chain.errors import Invalid
from ledger.chain.policy import Policy
from ledger.chain.state import Chain
from ledger.coordinator.config import check_schedule
from ledger.flower.certificates import make_certificate
from ledger.flower.forms import Enrolment, Motion, Motions, Terms, split_address
from ledger.flower.witnesses import read_policy
from ledger.storage.blobs import read_task_file
from ledger.storage.files import durable, read_small
from ledger.storage.home import Home
from ledger.storage.locate import open_source
from ledger.storage.source import read_chain, read_genesis, require_checkpoint, walk


class Federation:
    def __init__(self, run: Path, home: Home, ledger: bytes) -> None:
        self.run, self.home, self.ledger = run, home, ledger
        self.folder = home.path / "runs" / ledger.hex() / "federation"
        self.motions = Motions(self.folder / "motions")
        #: The SuperLink's private key, and then its certificate.
        self.tls_file = self.folder / "tls.pem"
        self._incidents = self.folder / "incidents.jsonl"
        self._enrolments: dict[Path, Enrolment] = {}

    @classmethod
    def of(cls, run: Path, home: Home) -> Self:
        with open_source(run) as source:
            federation = cls(run, home, read_genesis(source).id)
        if not federation.tls_file.exists():
            raise InputError(f"{run} was not made by `ledger federation prepare` under {home.path}")
        return federation

    def chain(self) -> Chain:
        with open_source(self.run) as source:
            return read_chain(source)

    def terms(self) -> Terms:
        return Terms.read(self.folder / "terms.json")

    def move_to(self, address: str) -> None:
        """Make a certificate for this address, and the terms that carry it."""
        try:
            certificate, private = make_certificate(split_address(address)[0])
        except ValueError as error:
            raise InputError(f"address: {error}") from error
        with open_source(self.run) as source:
            chain, _, genesis = next(walk(source))
            fields = {"checkpoint": require_checkpoint(source, chain), "signature": genesis.signature}
            task = read_task_file(source, chain.genesis)
        terms = validated(
            Terms,
            fields | {"address": address, "certificate": certificate, "genesis": genesis.body, "task": task},
        )
        self._inside()
        terms.write(self.folder / "terms.json")
        with durable(self.tls_file, 0o600) as file:
            file.write(private + certificate.encode())

    def policy(self) -> Policy:
        """That of genesis, with the witnesses' URLs."""
        return read_policy(self.folder / "witnesses.policy")

    def keep_policy(self, path: Path) -> None:
        with open_source(self.run) as source:
            agreed = read_genesis(source).policy
        if replace(read_policy(path), urls={}) != agreed:
            raise InputError(f"{path} is not the policy that the members accepted; only its URLs can change")
        with durable(self._inside() / "witnesses.policy") as file:
            file.write(read_small(path).encode())

    def enrolments(self) -> dict[bytes, Enrolment]:
        """By ledger key, with those that are not seated yet, or no longer."""
        for path in set(self.folder.glob("enrolments/*.json")) - self._enrolments.keys():
            self._enrolments[path] = Enrolment.read(path)
        return {enrolment.member.key: enrolment for enrolment in self._enrolments.values()}

    def enrolment(self, key: bytes) -> Enrolment:
        if (path := self._enrolment_file(key)) not in self._enrolments:
            self._enrolments[path] = Enrolment.read(path)
        return self._enrolments[path]

    def active_members(self) -> list[Enrolment]:
        """With the keys and the counts that their seats have now."""
        roster, found = self.chain().roster, []
        for name in roster.active:
            member = Member(name=name, key=(seat := roster.seats[name]).key, samples=seat.samples)
            found.append(Enrolment(member=member, node=self.enrolment(seat.key).node))
        return found

    def enrol(self, enrolment: Enrolment) -> None:
        known = self.enrolments()
        if (earlier := known.get(enrolment.member.key)) and earlier.node != enrolment.node:
            raise InputError(f"the key of {enrolment.member.name} is already enrolled with another node")
        require_own_nodes([*known.values(), enrolment])
        self._inside("enrolments")
        enrolment.write(self._enrolment_file(enrolment.member.key))

    def nodes(self, chain: Chain) -> dict[str, str]:
        """The name behind each node that is written to: the seats', and those that a motion would seat."""
        known = self.enrolments()
        coming = [motion.change.key for motion in self.motions.all() if motion.change]
        wanted = [*(seat.key for seat in chain.roster.seats.values()), *coming]
        return {known[key].node: known[key].member.name for key in wanted if key in known}

    def propose(
        self, change: Change | None = None, enrolment: Enrolment | None = None, end_after: int | None = None
    ) -> Motion:
        """`enrolment` is that of the key to be seated. What no signatures could carry is refused here."""
        chain = self.chain()
        if chain.sealed:
            raise InputError("the run is sealed")
        if change:
            try_change(chain, change)
            if change.action == "join":
                check_schedule(chain.genesis.rules, len(chain.roster.active) + 1, chain.rounds + 1)
        elif end_after is None or not chain.rounds <= end_after < chain.genesis.rules.rounds:
            raise InputError(
                f"the run can end early after a round from {chain.rounds} to {chain.genesis.rules.rounds - 1}"
            )
        if enrolment:
            self.enrol(enrolment)
        self.motions.add(motion := Motion(ledger=self.ledger, change=change, end_after=end_after))
        return motion

    def record(self, incident: str, member: str, number: int, details: Mapping[str, str]) -> None:
        """Something that no block can hold, such as an update that came after its round was signed."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        entry = {"time": now, "incident": incident, "member": member, "round": number, **details}
        with self._incidents.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def incidents(self) -> list[dict[str, Any]]:
        lines = self._incidents.read_text().splitlines() if self._incidents.exists() else []
        return [json.loads(line) for line in lines]

    def keep_countersignature(self, key: bytes, line: str) -> None:
        with durable(self._inside("countersignatures") / keys.fingerprint(key)) as file:
            file.write(line.encode())

    def countersignatures(self, chain: Chain) -> dict[str, str]:
        folder = self.folder / "countersignatures"
        paths = {name: folder / keys.fingerprint(seat.key) for name, seat in chain.roster.seats.items()}
        return {name: path.read_bytes().decode() for name, path in paths.items() if path.exists()}

    def write_final_checkpoint(self, note: str) -> Path:
        with durable(path := self.run / "final.checkpoint") as file:
            file.write(note.encode())
        return path

    def _enrolment_file(self, key: bytes) -> Path:
        return self.folder / "enrolments" / f"{keys.fingerprint(key)}.json"

    def _inside(self, *parts: str) -> Path:
        return self.home.folder("runs", self.ledger.hex(), "federation", *parts)


def try_change(chain: Chain, change: Change) -> None:
    """Raises `InputError` if the change is idle, or the rules would refuse it with everyone's signature."""
    roster, seat = copy.deepcopy(chain.roster), chain.roster.seats.get(change.member)
    if change.action == "recount" and seat and seat.samples == change.samples:
        raise InputError(f"{change.member} has {seat.samples} samples already")
    try:
        roster.apply(change, {seat.key for seat in roster.seats.values()} | {change.key or b""})
    except Invalid as finding:
        raise InputError(finding.message) from finding


def require_own_nodes(enrolments: Iterable[Enrolment]) -> None:
    owners: dict[str, str] = {}
    for enrolment in enrolments:
        if (owner := owners.setdefault(enrolment.node, enrolment.member.name)) != enrolment.member.name:
            raise InputError(f"{owner} and {enrolment.member.name} have enrolled the same node key")
