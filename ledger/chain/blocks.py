"""What each kind of block holds. `formats.py` says which fields each format encodes."""

from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from contrib.registry import AnyScores
from contrib.scoring_rules import MAX_POTS
from fl_core.admission import Defect
from fl_core.preprocessing import DataSpec, TaskKind
from fl_core.schema import Record, optional
from fl_core.weights import MAX_VALUES, Layout, Shape, TensorSpec
from ledger.chain.errors import HIDDEN
from ledger.chain.policy import MAX_POLICY_LENGTH
from ledger.chain.run_rules import MAX_MONEY, MAX_ROUNDS, Rules

MAX_MEMBERS = 10_000
MAX_INVITED = 1000
MAX_SAMPLES = 2**20
MAX_OUTPUTS = 2**28
#: Under one signature in a block. Further ones wait for the next.
MAX_OBJECTIONS = 16


def _plain_text(text: str) -> str:
    if HIDDEN.search(text) or text != text.strip():
        raise ValueError("must be printable text with no space at either end")
    return text


_Item = TypeVar("_Item")
Many = Annotated[tuple[_Item, ...], Field(max_length=MAX_MEMBERS, fail_fast=True)]
Name = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_plain_text)]
#: A name that an earlier block introduced.
Known = Annotated[str, Field(max_length=64)]
Digest = Annotated[bytes, Field(min_length=32, max_length=32)]
Key = Digest
Signature = Annotated[bytes, Field(min_length=64, max_length=64)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
SampleCount = Annotated[int, Field(ge=1, le=10**12)]
Money = Annotated[int, Field(ge=0, lt=MAX_MONEY)]


class Member(Record):
    name: Name
    key: Key
    samples: SampleCount


class Frozen(Record):
    """Tensors that never change. They are stored once, and are in no update and no round's model."""

    digest: Digest
    tensors: Annotated[Many[TensorSpec], Field(min_length=1)]
    precision: Literal["F32", "F16", "BF16"] = optional("F32")

    @model_validator(mode="after")
    def _they_make_a_file(self) -> Self:
        layout = self.layout
        if layout.tensors != self.tensors or len(layout.spans) < len(self.tensors):
            raise ValueError("the tensors must have distinct names, and be grouped by kind")
        if layout.float_count + layout.integer_count > MAX_VALUES:
            raise ValueError(f"there are more than {MAX_VALUES} values")
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.tensors)


class ModelSpec(Record):
    #: A built-in model's name, or the factory's name in a file whose SHA-256 is `code`.
    name: Name
    code: Digest | None
    tensors: Many[TensorSpec]
    frozen: Frozen | None = None


class TaskSpec(DataSpec):
    classes: Annotated[Many[Name], Field(min_length=1)]
    #: Each class's pot.
    pots: Many[Annotated[int, Field(ge=0, lt=MAX_POTS)]]

    @property
    def pot_count(self) -> int:
        return max(self.pots, default=0) + 1

    @property
    def pot_names(self) -> list[str]:
        classes = list(zip(self.classes, self.pots, strict=True))
        return [" + ".join(name for name, own in classes if own == pot) for pot in range(self.pot_count)]


class TaskOutline(Record):
    """What a published chain may say of the task. The rest comes from people's rows, and is in a blob."""

    digest: Digest
    kind: TaskKind
    outputs: int = Field(ge=1, le=MAX_OUTPUTS)
    pot_count: int = Field(ge=1, le=MAX_POTS)
    own_loss: bool = optional(False)

    @property
    def pot_names(self) -> list[str]:
        return []


def _task_form(task: Any) -> str:
    return (
        "outline"
        if isinstance(task, TaskOutline) or (isinstance(task, dict) and "digest" in task)
        else "whole"
    )


class ValidationSpec(Record):
    digest: Digest
    samples: int = Field(ge=1, le=MAX_SAMPLES)
    shape: Shape
    label_shape: Shape = optional(())


class Predecessor(Record):
    """The sealed run whose final model this one starts from: its id, and the hash of its seal."""

    ledger: Digest
    seal: Digest


class Genesis(Record):
    type: Literal["genesis"] = "genesis"
    format: int
    #: Random, so that no two runs have one id.
    nonce: Digest
    coordinator: Key
    simulated: bool
    members: Annotated[Many[Member], Field(min_length=1)]
    model: ModelSpec
    weights: Digest
    task: Annotated[
        Annotated[TaskSpec, Tag("whole")] | Annotated[TaskOutline, Tag("outline")], Discriminator(_task_form)
    ]
    validation: ValidationSpec
    rules: Rules
    commitment: Digest
    #: A C2SP tlog-policy, without its URLs.
    witnesses: Annotated[str, Field(max_length=MAX_POLICY_LENGTH)] | None = None
    predecessor: Predecessor | None = optional(None)

    @model_validator(mode="after")
    def _the_validation_set_can_be_run(self) -> Self:
        if self.validation.samples * self.task.outputs > MAX_OUTPUTS:
            raise ValueError(f"validation samples times the model's outputs must be at most {MAX_OUTPUTS}")
        return self


class Objection(Record):
    """A member's word that it sent the update with this digest, for a round that lists it as absent."""

    round: int = Field(ge=1, le=MAX_ROUNDS)
    digest: Digest


Objections = Annotated[tuple[Objection, ...], Field(max_length=MAX_OBJECTIONS, fail_fast=True)]


class Update(Record):
    member: Known
    digest: Digest
    signature: Signature
    rejected: Defect | None
    objections: Objections = ()


class Absence(Record):
    """The reason is the coordinator's word: nothing signed can prove it."""

    member: Known
    reason: Literal["no reply", "bad signature", "too large"]


class Metrics(Record):
    #: The new model's summed loss in measurement units, and the validation samples that it has right.
    loss: Count
    correct: Count
    #: Samples that DPVS left out (the mean over the round's draws, rounded down), and cells measured.
    pruned: Count
    cells: Count
    #: Those that suit the task, in measurement units.
    auc: Count | None = optional(None)
    average_precision: Count | None = optional(None)
    macro_f1: Count | None = optional(None)
    dice: Count | None = optional(None)

    @property
    def measures(self) -> dict[str, float]:
        """The task's own metrics, each from 0 to 1."""
        names = ("auc", "average_precision", "macro_f1", "dice")
        return {name: value / 2**20 for name in names if (value := getattr(self, name)) is not None}


class Round(Record):
    type: Literal["round"] = "round"
    height: Count
    previous: Digest
    round: int = Field(ge=1, le=MAX_ROUNDS)
    invited: Many[Known]
    absent: Many[Absence]
    updates: Many[Update]
    secret: Digest
    seed: Digest
    commitment: Digest
    model: Digest
    pruned: Digest
    judge: Digest
    confidence: Digest
    measurements: Digest
    #: What the payout rule carries to the next round, if anything.
    notes: Digest | None = None
    #: The same for the server's optimiser.
    moments: Digest | None = optional(None)
    scores: Many[AnyScores]
    metrics: Metrics

    @property
    def admitted(self) -> list[Update]:
        return [update for update in self.updates if update.rejected is None]

    @property
    def has_diverged(self) -> bool:
        defects = {update.rejected for update in self.updates}
        return defects == {"not finite"} or any(entry.has_diverged for entry in self.scores)


class Approval(Record):
    key: Key
    signature: Signature
    objections: Objections = ()


class Change(Record):
    action: Literal["join", "leave", "expel", "rekey", "recover", "recount"]
    member: Name
    key: Key | None = None
    samples: SampleCount | None = None


class Membership(Record):
    type: Literal["membership"] = "membership"
    height: Count
    previous: Digest
    change: Change
    approvals: Many[Approval]


class Payment(Record):
    member: Known
    amount: Money


class Settlement(Record):
    type: Literal["settlement"] = "settlement"
    height: Count
    previous: Digest
    period: Count
    last_round: Count
    payments: Many[Payment]


class Seal(Record):
    type: Literal["seal"] = "seal"
    height: Count
    previous: Digest
    rounds: Count
    model: Digest
    #: What each member is owed over the whole run, settlements included.
    totals: Many[Payment]
    unallocated: Money
    approvals: Many[Approval]


Block = Genesis | Round | Membership | Settlement | Seal


class Signed(NamedTuple):
    """A block as it is stored. Nothing in it is believed until a `Chain` has taken it."""

    body: bytes
    signature: bytes
