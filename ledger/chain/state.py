"""The chain's rules, without I/O. The coordinator and the auditor both put every block through them.

- Every block is canonical, signed by the coordinator that genesis names, and links to the one before.
- Rounds count up to the planned number. Invitations follow the rotation, and each is answered once.
- Every update is signed by its member for this ledger, round, history and base model.
- An objection is part of what its member signed, and is to an earlier absence of that member.
- A round reveals the secret that was committed to, and its seed follows from that and the admitted updates.
- Membership changes carry the member's or the quorum's signatures.
- A settlement follows each period at once, and pays what the recorded scores say.
- The seal repeats the totals, needs the quorum if it is early, and is the last block.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence

from contrib.payout_rule import MEMORY
from fl_core.weights import MAX_VALUES, Layout
from ledger.chain import keys, statements
from ledger.chain.accounts import Accounts
from ledger.chain.blocks import (
    Approval,
    Block,
    Genesis,
    Membership,
    Objection,
    Payment,
    Round,
    Seal,
    Settlement,
    Signed,
    TaskSpec,
    Update,
)
from ledger.chain.checkpoints import Checkpoint, origin_of
from ledger.chain.encoding import decode, later_format
from ledger.chain.errors import Finding, Invalid, Unproven
from ledger.chain.formats import FORMAT, FORMATS, rule_of
from ledger.chain.merkle import Frontier
from ledger.chain.notes import NoteKey
from ledger.chain.policy import Policy
from ledger.chain.roster import Roster


class Chain:
    """The state after some number of valid blocks. After it has raised, it must not be used again."""

    def __init__(self, first: Signed) -> None:
        self.id = self.tip = keys.sha256(first.body)
        try:
            if later := later_format(first.body):
                version, coordinator = later
                _check_signature(coordinator, self.id, first.signature)
                raise Unproven("format", f"it is in format {version}, and this release reads up to {FORMAT}")
            genesis = decode(first.body)
            if not isinstance(genesis, Genesis):
                raise Invalid("genesis", f"the first block is a {genesis.type}")
            self.genesis = genesis
            _check_signature(genesis.coordinator, self.id, first.signature)
            self.layout = _layout(genesis)
            self.policy = _policy(genesis)
            self.rule = rule_of(genesis)
            self.roster = Roster(genesis, self.rule.most_players)
        except Finding as finding:
            finding.block = 0
            raise
        self.accounts = Accounts(genesis.rules, self.rule)
        self.tree = Frontier()
        self.tree.append(self.id)
        self.model = genesis.weights
        #: The models before that one, newest first.
        self.earlier_models: deque[bytes] = deque(maxlen=MEMORY)
        self.commitment = genesis.commitment
        self.seed = statements.seed(sorted(member.key for member in genesis.members))
        self.sealed = False
        #: The last round that holds an update, and so a member's signature on the history before it.
        self.attended = 0
        #: Of each settlement, and then of the seal.
        self.closing_heights: list[int] = []
        #: The first round in which training diverged.
        self.diverged: int | None = None
        #: The last rounds, whose snapshots hold every matrix row that DPVS still needs.
        self.recent: deque[Round] = deque(maxlen=genesis.rules.scoring.pruning.rows_needed)

    @property
    def size(self) -> int:
        return self.tree.size

    @property
    def rounds(self) -> int:
        return self.accounts.rounds

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(origin_of(self.id), self.size, self.tree.root())

    @property
    def note_key(self) -> NoteKey:
        return NoteKey(origin_of(self.id), self.genesis.coordinator)

    def call(self) -> statements.Call:
        return statements.Call(self.id, self.rounds + 1, self.tip, self.model)

    def would_take(self, name: str, digest: bytes, signature: bytes, objections: Sequence[Objection]) -> bool:
        """Whether the next round could hold this as an invited member's update."""
        return self.would_hear(name, objections) and self._is_signed(name, digest, signature, objections)

    def would_hear(self, name: str, objections: Sequence[Objection]) -> bool:
        if objections and not FORMATS[self.genesis.format].objections:
            return False
        return self.roster.seats[name].may_object([one.round for one in objections])

    def next_settlement(self) -> Settlement:
        return Settlement(
            height=self.size,
            previous=self.tip,
            period=self.accounts.periods + 1,
            last_round=self.rounds,
            payments=self.accounts.instalment(),
        )

    def next_seal(self, approvals: Sequence[Approval] = ()) -> Seal:
        totals, unallocated = self.accounts.closing()
        return Seal(
            height=self.size,
            previous=self.tip,
            rounds=self.rounds,
            model=self.model,
            totals=totals,
            unallocated=unallocated,
            approvals=tuple(approvals),
        )

    def extend(self, signed: Signed) -> Block:
        """Check the next block, take it in, and return it decoded."""
        block_hash = keys.sha256(signed.body)
        try:
            _check_signature(self.genesis.coordinator, block_hash, signed.signature)
            block = decode(signed.body, self.genesis.format)
            self._take(block)
        except Finding as finding:
            finding.block = self.size
            raise
        self.tip = block_hash
        self.tree.append(block_hash)
        return block

    def _take(self, block: Block) -> None:
        if self.sealed:
            raise Invalid("after-seal", "a block follows the seal")
        if isinstance(block, Genesis):
            raise Invalid("second-genesis", "a second genesis would change the rules")
        if (block.height, block.previous) != (self.size, self.tip):
            raise Invalid(
                "link", f"it does not follow block {self.size - 1}; it says it is block {block.height}"
            )
        if self.accounts.due != isinstance(block, Settlement):
            cause = "a settlement is due here" if self.accounts.due else "no period is waiting to be paid"
            raise Invalid("period", cause)
        if isinstance(block, Round):
            self._take_round(block)
        elif isinstance(block, Settlement):
            self._take_settlement(block)
        elif isinstance(block, Membership):
            statement = statements.of_change(self.id, self.tip, block.change)
            self.roster.apply(block.change, self.roster.take_approvals(block.approvals, statement, self.size))
        else:
            self._take_seal(block)

    def _take_round(self, block: Round) -> None:
        planned, seats, call = self.accounts.planned, self.roster.seats, self.call()
        if block.round != call.round or block.round > planned:
            raise Invalid("round", f"round {block.round} cannot follow round {self.rounds} of {planned}")
        if block.invited != self.roster.invitations(self.seed) or not block.invited:
            raise Invalid("invitation", "the invited members are not those that the rotation gives")
        replied = [update.member for update in block.updates]
        heard = set(replied)
        if replied != [name for name in block.invited if name in heard] or [
            absence.member for absence in block.absent
        ] != [name for name in block.invited if name not in heard]:
            raise Invalid(
                "attendance", "each invited member must be listed once, as absent or with an update"
            )
        for update in block.updates:
            if not self._is_signed(update.member, update.digest, update.signature, update.objections):
                message = f"{update.member} did not sign this update for this ledger, round and history"
                raise Invalid("update-signature", message, update.member)
            self.roster.hear(update.member, update.objections, self.size)
        admitted = block.admitted
        if statements.commitment(block.secret) != self.commitment:
            raise Invalid("secret", "the revealed secret is not the one that was committed to")
        if block.seed != round_seed(block.secret, admitted):
            raise Invalid("seed", "the seed does not follow from the secret and the admitted updates")
        scored = [entry.member for entry in block.scores if self.rule.fits(entry)]
        if len(scored) < len(block.scores) or scored != [update.member for update in admitted]:
            raise Invalid("score-list", "each admitted update, and no other, must have the rule's scores")
        if (block.notes is not None) != (self.genesis.rules.scoring.game == "evidence"):
            raise Invalid("notes", "a round has notes under the game evidence, and under no other")
        for name in block.invited:
            seats[name].turns += 1
        for update in admitted:
            seats[update.member].admitted += 1
        for absence in block.absent:
            seats[absence.member].absences += 1
            seats[absence.member].undisputed.add(block.round)
        self.earlier_models.appendleft(self.model)
        self.model = block.model
        self.seed, self.commitment = block.seed, block.commitment
        self.accounts.credit(block, {name: seats[name].samples for name in block.invited})
        self.recent.append(block)
        self.attended = block.round if block.updates else self.attended
        self.diverged = self.diverged or (block.round if block.has_diverged else None)

    def _is_signed(self, name: str, digest: bytes, signature: bytes, objections: Sequence[Objection]) -> bool:
        seat = self.roster.seats[name]
        statement = statements.of_update(self.call(), digest, seat.samples)
        return keys.is_signed(seat.key, signature, statements.carrying(statement, objections))

    def _take_settlement(self, block: Settlement) -> None:
        if block != (expected := self.next_settlement()):
            raise Invalid(
                "settlement", *_difference(block.payments, expected.payments, "its period or round")
            )
        self.accounts.settle(block.payments)
        self.closing_heights.append(block.height)

    def _take_seal(self, block: Seal) -> None:
        statement = statements.of_early_end(self.id, self.tip)
        signers = self.roster.take_approvals(block.approvals, statement, self.size)
        if self.rounds < self.accounts.planned and self.roster.active:
            self.roster.require_quorum(signers, f"ending after round {self.rounds}")
        if block != (expected := self.next_seal(block.approvals)):
            raise Invalid("seal", *_difference(block.totals, expected.totals, "its summary of the run"))
        self.sealed = True
        self.closing_heights.append(block.height)


def round_seed(secret: bytes, admitted: Iterable[Update]) -> bytes:
    return statements.seed([secret, *(update.digest for update in admitted)])


def _check_signature(coordinator: bytes, block_hash: bytes, signature: bytes) -> None:
    if not keys.is_signed(coordinator, signature, statements.of_block(block_hash)):
        raise Invalid("signature", "the coordinator did not sign these bytes")


def _policy(genesis: Genesis) -> Policy | None:
    if genesis.witnesses is None:
        return None
    try:
        if str(policy := Policy.parse(genesis.witnesses)) != genesis.witnesses:
            raise ValueError("it is not in the one spelling that genesis allows")
        if genesis.coordinator in (key.public for key in policy.witnesses.values()):
            raise ValueError("the coordinator is its own witness")
    except ValueError as error:
        raise Invalid("policy", f"the witness policy cannot be used: {error}") from error
    return policy


def _layout(genesis: Genesis) -> Layout:
    layout, task, validation = Layout(genesis.model.tensors), genesis.task, genesis.validation
    form = FORMATS.get(genesis.format)
    problems = {
        "the format version is not known": form is None,
        f"format {genesis.format} has no such game, or holds its task in another way": form
        and not (genesis.rules.scoring.game in form.games and isinstance(task, form.task)),
        "the tensors must have distinct names, be grouped by kind, and include a parameter": (
            layout.tensors != genesis.model.tensors
            or len(layout.spans) < len(layout.tensors)
            or not layout.layers
        ),
        f"the model has more than {MAX_VALUES} values": layout.float_count + layout.integer_count
        > MAX_VALUES,
        f"the validation set must have from 1 to {MAX_VALUES} values": (
            not 0 < validation.samples * math.prod(validation.shape) <= MAX_VALUES
            or validation.samples * math.prod(validation.label_shape) > MAX_VALUES
        ),
        "each class must have a pot": isinstance(task, TaskSpec) and len(task.pots) != len(task.classes),
    }
    for problem, found in problems.items():
        if found:
            raise Invalid("spec", problem)
    return layout


def _difference(stated: Sequence[Payment], due: Sequence[Payment], otherwise: str) -> tuple[str, str | None]:
    """A message about the first member whose amount is wrong, and that member."""
    said, owed = ({payment.member: payment.amount for payment in payments} for payments in (stated, due))
    for name in sorted(said | owed):
        if said.get(name, 0) != owed.get(name, 0):
            return (
                f"{name} is given {said.get(name, 0)} minor units, and the scores give {owed.get(name, 0)}",
                name,
            )
    return f"{otherwise} is not what the chain gives", None
