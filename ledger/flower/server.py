"""The coordinator's side of a federation: motions, then a round, until the seal; then countersignatures.

Whatever the audit needs is in the ledger, so a server that was killed goes on from there.
"""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal, Protocol

from fl_core.errors import InputError
from fl_core.weights import Weights
from ledger.chain import keys, notes
from ledger.chain.blocks import Approval, Round
from ledger.chain.countersignatures import countersigned, read_countersignature
from ledger.chain.errors import Invalid, unwitnessed
from ledger.chain.roster import is_approval
from ledger.chain.state import Chain
from ledger.coordinator.coordinator import Coordinator, Invitation
from ledger.flower.exchange import Exchange, Question, stored_note
from ledger.flower.federation import Federation, try_change
from ledger.flower.findings import low_turnout
from ledger.flower.forms import OWN_AFFAIRS, Motion
from ledger.flower.messages import Incident, Reply, Transport
from ledger.flower.witnesses import Witnesses
from ledger.round.setup import read_frozen
from ledger.round.submission import Submission
from ledger.storage.folder import Folder

#: Seconds between tries, while the seal waits for its witnesses.
_RETRY = 5.0


@dataclass(frozen=True)
class RoundLimits:
    #: Seconds to wait for a round's updates, for a vote, for the witnesses, and for the countersignatures.
    deadline: float = 3600
    #: The share of the invited members whose signed updates a round needs.
    turnout: Decimal = Decimal("0.5")


class Watcher(Protocol):
    def tell(self, news: str) -> None: ...

    def closed(self, chain: Chain, block: Round) -> None: ...


class Server:
    def __init__(
        self,
        coordinator: Coordinator,
        federation: Federation,
        transport: Transport,
        limits: RoundLimits,
        watcher: Watcher,
        held: ExitStack,
    ) -> None:
        self.coordinator, self.chain = coordinator, coordinator.chain
        self.limits, self.tell, self._federation, self._watcher = limits, watcher.tell, federation, watcher
        self._source = Folder(federation.run, held)
        self._exchange = Exchange(transport, self.chain, self._source, watcher.tell)
        self._witnesses = self.chain.policy and Witnesses(
            federation.policy(), self.chain, self._source, coordinator.keep_checkpoint, watcher.tell
        )
        self._fresh = True
        #: The round and the member of each update in the blocks that this server has signed.
        self._recorded: set[tuple[int, str]] = set()

    def frozen(self) -> Weights | None:
        return read_frozen(self._source, self.chain.genesis.model)

    def members(self) -> dict[str, str]:
        """The name behind each active member's node."""
        return {self._node(name): name for name in self.chain.roster.active}

    def play(self) -> Round | None:
        """Put the motions, and then play a round unless the run has ended."""
        if self._fresh:
            self._witness()
        for motion in self._motions():
            if not self.chain.sealed:  # it then stays open, so that a newcomer in it hears of the seal
                self._put(motion)
        self._fresh = False
        if not self.chain.sealed and not self.chain.roster.active:
            self.coordinator.end_early(())
        if self.chain.sealed:
            return None
        block = self.coordinator.close_round(self._updates(self.coordinator.open_round()))
        self._recorded |= {(block.round, update.member) for update in block.updates}
        self._watcher.closed(self.chain, block)
        self._witness()
        self.coordinator.stop_if_diverged(
            block,
            f"Run the federation again to go on; to seal it as it is, first propose `end {block.round}`",
        )
        return block

    def finish(self) -> tuple[Path, list[str]]:
        """After the seal: the countersigned checkpoint's file, and the active members who are not in it."""
        chain, federation = self.chain, self._federation
        self._await_witnesses()
        note, signed = stored_note(self._source, chain.size), federation.countersignatures(chain)
        self.coordinator.keep_checkpoint(chain.size, countersigned(note, signed.values()))
        awaited = {self._node(name) for name in chain.roster.active if name not in signed}
        seated = {self._node(name): name for name in chain.roster.seats}
        awaited |= self._exchange.connected
        self.tell("sealed; delivering the model, and gathering countersignatures")
        for node, reply in self._ask({"base": bytes(self.coordinator.model().data)}, self.members(), awaited):
            if (name := seated.get(node)) and (line := reply.countersignature):
                if read_countersignature(line, notes.text_of(note), chain, name) is None:
                    federation.record("bad countersignature", name, chain.rounds, {})
                    continue
                federation.keep_countersignature(chain.roster.seats[name].key, line)
                self._exchange.dismiss(node)
        signed = federation.countersignatures(chain)
        self.coordinator.keep_checkpoint(chain.size, note := countersigned(note, signed.values()))
        return federation.write_final_checkpoint(note), [n for n in chain.roster.active if n not in signed]

    def _witness(self) -> None:
        if self._witnesses:
            self._witnesses.submit()

    def _await_witnesses(self) -> None:
        """Members hear of the seal only once it is final, and so go on waiting for it."""
        end = time.monotonic() + self.limits.deadline
        if not self._witnesses or self._witnesses.submit():
            return
        self.tell("sealed; waiting for the witnesses' quorum")
        while time.monotonic() < end:
            for node, reply in self._exchange.listen(self._nodes, _RETRY):
                self._record_if_stale(node, reply)
            if self._witnesses.submit():
                return
        raise unwitnessed(
            f"every round is recorded, but the seal lacks the witnesses' quorum: "
            f"{self._witnesses.trouble()}. Run the federation again when they are back"
        )

    def _updates(self, invitation: Invitation) -> Iterator[Submission]:
        """Raises, so that the round is not recorded, if too few are in when the waiting ends."""
        call = invitation.call
        invited, heard = {self._node(name): name for name in invitation.invited}, set[str]()
        for node, reply in self._ask({"base": bytes(invitation.base.data)}, invited, invited):
            if (
                node in invited
                and reply.answer
                and reply.answer.round == call.round
                and reply.update is not None
            ):
                name, signature, objections = invited[node], reply.answer.signature, reply.answer.objections
                if name in heard:
                    self._record("duplicate", node, reply)
                if self.chain.would_take(name, keys.sha256(reply.update), signature, objections):
                    heard.add(name)
                yield Submission(name, reply.update, signature, objections)
        if len(heard) < (needed := math.ceil(self.limits.turnout * len(invited))):
            silent = [name for name in invitation.invited if name not in heard]
            raise low_turnout(call.round, needed, len(heard), silent)

    def _motions(self) -> list[Motion]:
        """Members' own wishes, and then what the coordinator has proposed."""
        wished = [
            Motion(ledger=self.chain.id, change=wish)
            for node, name in self.members().items()
            if (wish := self._exchange.wishes.get(node))
            and wish.member == name
            and wish.action in OWN_AFFAIRS
        ]
        return wished + self._federation.motions.all()

    def _put(self, motion: Motion) -> None:
        chain, change = self.chain, motion.change
        if cause := self._obstacle(motion):
            self._close(motion, f"dropped the motion to {motion}: {cause}")
            return
        if (statement := motion.statement(chain)) is None:  # an end whose round has not come
            return
        own = change is not None and change.action in OWN_AFFAIRS
        names = [change.member] if change and own else chain.roster.active
        voters, known = {chain.roster.seats[name].key: name for name in names}, self._federation.enrolments()
        if change and change.key:
            voters[change.key] = f"the new key of {change.member}"
        # These must sign, whatever the quorum.
        required = set(voters) if own else {change.key} if change and change.key else set()
        nodes = {known[key].node for key in voters if key in known}
        # Members who are away hold up no vote, except the first: nobody has had time to connect yet.
        awaited = nodes if self._fresh else nodes & self._exchange.connected
        approvals: dict[bytes, Approval] = {}

        def shortfall() -> str | None:
            try:
                if not own:
                    chain.roster.require_quorum(set(approvals), "it")
            except Invalid as finding:
                return finding.message
            lacking = [name for key, name in voters.items() if key in required and key not in approvals]
            return f"it needs the signature of {' and '.join(lacking)}" if lacking else None

        for _, reply in self._ask({"motion": motion}, nodes, awaited):
            for approval in reply.approvals:
                if approval.key in voters and self._is_sound(approval, statement):
                    approvals[approval.key] = approval
            if not shortfall():
                self._carry(motion, list(approvals.values()))
                return
        missing = ", ".join(name for key, name in voters.items() if key not in approvals)
        self.tell(f"not carried yet: the motion to {motion}; {shortfall()}. Not signed by {missing}")

    def _is_sound(self, approval: Approval, statement: bytes) -> bool:
        name = next(
            (name for name, seat in self.chain.roster.seats.items() if seat.key == approval.key), None
        )
        heard = self.chain.would_hear(name, approval.objections) if name else not approval.objections
        return heard and is_approval(approval, statement)

    def _carry(self, motion: Motion, approvals: list[Approval]) -> None:
        try:
            if (change := motion.change) is None:
                self.coordinator.end_early(approvals)
            else:
                if change.action == "rekey":  # its node stays the same, and must be known before the block is
                    earlier = self._federation.enrolment(self.chain.roster.seats[change.member].key)
                    member = earlier.member.model_copy(update={"key": change.key})
                    self._federation.enrol(earlier.model_copy(update={"member": member}))
                self.coordinator.change_membership(change, approvals)
        except InputError as error:  # a member's wish must not stop the run
            self._close(motion, f"dropped the motion to {motion}: {error}")
        else:
            self._close(motion, f"carried the motion to {motion}")
            self._witness()

    def _close(self, motion: Motion, news: str) -> None:
        self._federation.motions.remove(motion)
        self.tell(news)

    def _obstacle(self, motion: Motion) -> str | None:
        if motion.change is None:
            return "that round has passed" if (motion.end_after or 0) < self.chain.rounds else None
        try:
            try_change(self.chain, motion.change)
        except InputError as error:
            return str(error)
        return None

    def _ask(
        self, question: Question, asked: Collection[str], awaited: Collection[str]
    ) -> Iterator[tuple[str, Reply]]:
        """Nodes that are not asked are brought up to date meanwhile."""
        for node, reply in self._exchange.ask(
            self._nodes, lambda node: question if node in asked else {}, awaited, self.limits.deadline
        ):
            self._record_if_stale(node, reply)
            yield node, reply

    def _record_if_stale(self, node: str, reply: Reply) -> None:
        if reply.answer and reply.answer.round <= self.chain.rounds:
            counted = (reply.answer.round, self._name(node)) in self._recorded
            self._record("duplicate" if counted else "late", node, reply)

    def _record(self, kind: Literal["late", "duplicate"], node: str, reply: Reply) -> None:
        assert reply.answer
        name, number = self._name(node), reply.answer.round
        details = {
            "update": keys.sha256(reply.update or b"").hex(),
            "signature": reply.answer.signature.hex(),
        }
        self._federation.record(kind, name, number, details)
        self._exchange.notify(node, Incident(kind=kind, round=number))
        self.tell(f"{name} sent a {kind} update for round {number}")

    def _nodes(self) -> dict[str, str]:
        return self._federation.nodes(self.chain)

    def _name(self, node: str) -> str:
        return self._nodes().get(node, "a former member")

    def _node(self, name: str) -> str:
        return self._federation.enrolment(self.chain.roster.seats[name].key).node
