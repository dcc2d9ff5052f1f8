"""A member's side of a federation: what it does with each letter.

- It signs nothing until the letter's history is known to extend its own.
- It trains only when the chain invites it, and only from the recorded model.
- Asked twice for one round, it sends the same bytes.
- It approves only the motions that its owner has consented to on this machine.
- When training fails, the coordinator learns only that there is no update.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from fl_core.tensorfile import Bytes
from fl_core.weights import Weights
from ledger.chain import keys
from ledger.chain.blocks import Approval, Block, Membership, Round
from ledger.chain.cosignatures import countersign
from ledger.chain.files import durable
from ledger.flower.findings import bad_letter
from ledger.flower.forms import Motion
from ledger.flower.keyring import Keyring
from ledger.flower.letters import Answer, Letter, Reply
from ledger.flower.mirror import Mirror
from ledger.run.member import Identity


class Lesson(NamedTuple):
    round: int
    base: Weights
    frozen: Weights | None
    seed: int


Train = Callable[[Lesson], Bytes]
Tell = Callable[[str], None]


def final_checkpoint(keyring: Keyring) -> Path:
    return keyring.folder / "final.checkpoint"


def unrecorded(keyring: Keyring, number: int) -> Path:
    """Where a round's update stays until a block holds it."""
    return keyring.folder / "sent" / f"round-{number}.safetensors"


class Desk:
    def __init__(self, keyring: Keyring, held: ExitStack, tell: Tell) -> None:
        self.keyring, self.tell, self._mirror = keyring, tell, Mirror(keyring, held)
        self.chain = self._mirror.chain
        #: The run is sealed, and the coordinator needs nothing more.
        self.dismissed = False

    def answer(self, letter: Letter, train: Train) -> Reply:
        """Raises `Invalid` if the coordinator has broken the rules. The member must then stop."""
        blocks, current = self._mirror.follow(letter)
        for block in blocks:
            self._note(block)
        if letter.frozen is not None:
            self._mirror.keep_frozen(letter.frozen)
        chain, signer, fields = self.chain, self.keyring.seated(self.chain), dict[str, Any]()
        if current and chain.sealed:
            self.dismissed = letter.farewell
            fields["countersignature"] = signer and self._countersign(signer)
        elif current and letter.motion:
            fields["approvals"] = self._approve(letter.motion, signer)
        elif current and letter.base is not None and signer:
            fields = self._update(letter.base, signer, train)
        wish = next((motion.change for motion in self.keyring.wishes()), None)
        return Reply(size=chain.size, has_frozen=self._mirror.frozen() is not None, wish=wish, **fields)

    def _update(self, base: bytes, signer: keys.Signer, train: Train) -> dict[str, Any]:
        chain, name, frozen = self.chain, self.keyring.name, self._mirror.frozen()
        call = chain.call()
        if keys.sha256(base) != call.base or not chain.layout.fits(base):
            raise bad_letter(f"the model sent for round {call.round} is not the one that is recorded")
        due = call.round <= chain.genesis.rules.rounds and not chain.accounts.due
        if not due or name not in chain.roster.invitations(chain.seed):
            raise bad_letter(f"{name} was asked to train for round {call.round} out of turn")
        if chain.genesis.model.frozen and not frozen:
            return {}
        if not (path := unrecorded(self.keyring, call.round)).exists():
            self.tell(f"round {call.round}: training")
            seed = int.from_bytes(signer.derive(call.ledger + call.round.to_bytes(8))[:7])
            try:
                data = train(Lesson(call.round, Weights(chain.layout, base), frozen, seed))
            except Exception as error:  # the member's own code may raise anything, and may quote its data
                self.tell(f"round {call.round}: training failed: {type(error).__name__}: {error}")
                return {}
            path.parent.mkdir(exist_ok=True)
            with durable(path, 0o600) as file:
                file.write(data)
        sent = Identity(name, signer, chain.roster.seats[name].samples).submit(call, path.read_bytes())
        return {"update": sent.data, "answer": Answer(round=call.round, signature=sent.signature)}

    def _approve(self, motion: Motion, seated: keys.Signer | None) -> tuple[Approval, ...]:
        if (statement := motion.statement(self.chain)) is None:
            return ()
        if motion not in self.keyring.consents:
            self.tell(f"not approved, for want of your consent: {motion}")
            return ()
        incoming = motion.change and motion.change.key and self.keyring.signer(motion.change.key)
        signers = [signer for signer in (seated, incoming) if signer]
        return tuple(Approval(key=signer.public, signature=signer.sign(statement)) for signer in signers)

    def _countersign(self, signer: keys.Signer) -> str:
        note = self._mirror.note
        if not (path := final_checkpoint(self.keyring)).exists():
            with durable(path) as file:
                file.write((note + countersign(note, signer, int(time.time()))).encode())
        return path.read_bytes().decode().splitlines(keepends=True)[-1]

    def _note(self, block: Block) -> None:
        name = self.keyring.name
        if isinstance(block, Membership):
            self.keyring.consents.remove(motion := Motion(ledger=self.chain.id, change=block.change))
            if block.change.key and self.keyring.signer(block.change.key):  # the other way in is now closed
                enrolment = self.keyring.enrolment()
                for change in (enrolment.joining, enrolment.recovering):
                    self.keyring.consents.remove(Motion(ledger=self.chain.id, change=change))
            self.tell(f"block {block.height} carried the motion to {motion}")
        elif isinstance(block, Round):
            path = unrecorded(self.keyring, block.round)
            if own := next((update for update in block.updates if update.member == name), None):
                path.unlink(missing_ok=True)
                self.tell(
                    f"round {block.round}: {f'rejected ({own.rejected})' if own.rejected else 'admitted'}"
                )
            elif path.exists():
                self.tell(f"round {block.round}: listed as absent, though you made the update {path}")
