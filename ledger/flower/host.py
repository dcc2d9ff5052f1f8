"""The coordinator's side of a federation: motions, then a round, until the seal; then countersignatures.

Whatever the audit needs is in the ledger, so a host that was killed goes on from there.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Protocol

from fl_core.errors import InputError
from fl_core.weights import Weights
from ledger.chain import keys, statements
from ledger.chain.blocks import Approval, Round
from ledger.chain.cosignatures import is_countersignature
from ledger.chain.state import Chain
from ledger.flower.correspondence import Correspondence, Question
from ledger.flower.findings import low_turnout
from ledger.flower.forms import OWN_AFFAIRS, Motion
from ledger.flower.letters import Post, Reply
from ledger.flower.office import Office, try_change
from ledger.run.coordinator import Coordinator, Invitation
from ledger.run.member import Submission
from ledger.run.scene import read_frozen
from ledger.sources.folder import Folder


@dataclass(frozen=True)
class Patience:
    #: Seconds to wait for a round's updates, for a vote, and for the countersignatures.
    deadline: float = 3600
    #: The share of the invited members whose signed updates a round needs.
    turnout: Decimal = Decimal("0.5")


class Watcher(Protocol):
    def tell(self, news: str) -> None: ...

    def closed(self, chain: Chain, block: Round) -> None: ...


class Host:
    def __init__(
        self,
        coordinator: Coordinator,
        office: Office,
        post: Post,
        patience: Patience,
        watcher: Watcher,
        held: ExitStack,
    ) -> None:
        self.coordinator, self.chain = coordinator, coordinator.chain
        self._office, self._patience, self._watcher, self._tell = office, patience, watcher, watcher.tell
        self._source = Folder(office.run, held)
        self._mail = Correspondence(post, self.chain, self._source, watcher.tell)
        self._fresh = True

    def frozen(self) -> Weights | None:
        return read_frozen(self._source, self.chain.genesis.model)

    def play(self) -> Round | None:
        """Put the motions, and then play a round unless the run has ended."""
        for motion in self._motions():
            self._put(motion)
        self._fresh = False
        if not self.chain.sealed and not self.chain.roster.active:
            self.coordinator.end_early(())
        if self.chain.sealed:
            return None
        block = self.coordinator.close_round(self._updates(self.coordinator.open_round()))
        self._watcher.closed(self.chain, block)
        return block

    def finish(self) -> tuple[Path, list[str]]:
        """After the seal: the countersigned checkpoint's file, and the active members who are not in it."""
        chain, office = self.chain, self._office
        note, signed = self._mail.note(chain.size), office.countersignatures(chain)
        awaited = {self._node(name) for name in chain.roster.active if name not in signed}
        seated = {self._node(name): name for name in chain.roster.seats}
        awaited |= self._mail.connected & seated.keys()
        self._tell("sealed; gathering countersignatures")
        for node, reply in self._exchange({}, seated, awaited):
            if (name := seated.get(node)) and (line := reply.countersignature):
                if not is_countersignature(line, note, key := chain.roster.seats[name].key):
                    office.record("bad countersignature", name, chain.rounds, {})
                    continue
                office.keep_countersignature(key, line)
                self._mail.dismiss(node)
        signed = office.countersignatures(chain)
        return office.write_final_checkpoint(chain, note), [n for n in chain.roster.active if n not in signed]

    def _updates(self, invitation: Invitation) -> Iterator[Submission]:
        """Raises, so that the round is not recorded, if too few are in when the waiting ends."""
        call, seats = invitation.call, self.chain.roster.seats
        invited, heard = {self._node(name): name for name in invitation.invited}, set[str]()
        for node, reply in self._exchange({"base": bytes(invitation.base.data)}, invited, invited):
            if (
                node in invited
                and reply.answer
                and reply.answer.round == call.round
                and reply.update is not None
            ):
                name, signature = invited[node], reply.answer.signature
                if name in heard:
                    self._record("duplicate", name, reply)
                statement = statements.of_update(call, keys.sha256(reply.update), seats[name].samples)
                if keys.is_signed(seats[name].key, signature, statement):
                    heard.add(name)
                yield Submission(name, reply.update, signature)
        if len(heard) < (needed := math.ceil(self._patience.turnout * len(invited))):
            silent = [name for name in invitation.invited if name not in heard]
            raise low_turnout(call.round, needed, len(heard), silent)

    def _motions(self) -> list[Motion]:
        """Members' own wishes, and then what the coordinator has proposed."""
        wished = [
            Motion(ledger=self.chain.id, change=wish)
            for name in self.chain.roster.active
            if (wish := self._mail.wishes.get(self._node(name))) and wish.member == name
            if wish.action in OWN_AFFAIRS
        ]
        return wished + self._office.motions.all()

    def _put(self, motion: Motion) -> None:
        chain, change = self.chain, motion.change
        if cause := self._obstacle(motion):
            self._tell(f"dropped the motion to {motion}: {cause}")
            self._office.motions.remove(motion)
            return
        if (statement := motion.statement(chain)) is None:  # an end whose round has not come
            return
        own = change is not None and change.action in OWN_AFFAIRS
        voters = {
            chain.roster.seats[name].key
            for name in ([change.member] if change and own else chain.roster.active)
        }
        known = self._office.enrolments()
        if change and change.key:
            voters.add(change.key)
        nodes = {known[key].node for key in voters if key in known}
        # Members who are away hold up no vote, except the first: nobody has had time to connect yet.
        awaited = nodes if self._fresh else nodes & self._mail.connected
        approvals: dict[bytes, Approval] = {}
        for _, reply in self._exchange({"motion": motion}, nodes, awaited):
            valid = {
                approval.key: approval
                for approval in reply.approvals
                if approval.key in voters and keys.is_signed(approval.key, approval.signature, statement)
            }
            approvals |= valid
            with suppress(InputError):  # too few so far
                if valid:
                    self._carry(motion, list(approvals.values()))
                    return
        self._tell(f"the motion to {motion} has {len(approvals)} signatures, which is not enough")

    def _carry(self, motion: Motion, approvals: list[Approval]) -> None:
        if (change := motion.change) is None:
            self.coordinator.end_early(approvals)
        else:
            if change.action == "rekey":  # its node stays the same, and must be known before the block is
                earlier = self._office.enrolments()[self.chain.roster.seats[change.member].key]
                member = earlier.member.model_copy(update={"key": change.key})
                if {approval.key for approval in approvals} == {earlier.member.key, change.key}:
                    self._office.enrol(earlier.model_copy(update={"member": member}))
            self.coordinator.change_membership(change, approvals)
        self._office.motions.remove(motion)
        self._tell(f"carried the motion to {motion}")

    def _obstacle(self, motion: Motion) -> str | None:
        if self.chain.sealed:
            return "the run is sealed"
        if motion.change is None:
            return "that round has passed" if (motion.end_after or 0) < self.chain.rounds else None
        try:
            try_change(self.chain, motion.change)
        except InputError as error:
            return str(error)
        return None

    def _exchange(
        self, question: Question, asked: Collection[str], awaited: Collection[str]
    ) -> Iterator[tuple[str, Reply]]:
        """Nodes that are not asked are brought up to date meanwhile."""
        for node, reply in self._mail.exchange(
            lambda: self._office.nodes(self.chain),
            lambda node: question if node in asked else {},
            awaited,
            self._patience.deadline,
        ):
            if reply.answer and reply.answer.round <= self.chain.rounds:
                self._record("late", self._office.nodes(self.chain).get(node, "a former member"), reply)
            yield node, reply

    def _record(self, incident: str, name: str, reply: Reply) -> None:
        assert reply.answer
        number = reply.answer.round
        details = {
            "update": keys.sha256(reply.update or b"").hex(),
            "signature": reply.answer.signature.hex(),
        }
        self._office.record(incident, name, number, details)
        self._tell(f"{name} sent a {incident} update for round {number}")

    def _node(self, name: str) -> str:
        return self._office.enrolment(self.chain.roster.seats[name].key).node
