"""What each kind of block holds. Fields are encoded in the order in which they stand here."""

from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from contrib.pots import MAX_POTS
from contrib.shares import COLUMNS
from fl_core.admission import Defect
from fl_core.preprocessing import DataSpec
from fl_core.schema import Record
from fl_core.weights import MAX_VALUES, Layout, Shape, TensorSpec
from ledger.chain.errors import HIDDEN
from ledger.chain.rules import MAX_MONEY, MAX_ROUNDS, Rules

FORMAT = 1
MAX_MEMBERS = 10_000
MAX_INVITED = 1000
MAX_SAMPLES = 2**20
MAX_OUTPUTS = 2**28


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
Score = Annotated[int, Field(gt=-(2**62), lt=2**62)]
Money = Annotated[int, Field(ge=0, lt=MAX_MONEY)]


class Member(Record):
    name: Name
    key: Key
    samples: SampleCount


class Frozen(Record):
    """Tensors that never change. They are stored once, and are in no update and no round's model."""

    digest: Digest
    tensors: Annotated[Many[TensorSpec], Field(min_length=1)]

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


class ValidationSpec(Record):
    digest: Digest
    samples: int = Field(ge=1, le=MAX_SAMPLES)
    shape: Shape


class Genesis(Record):
    type: Literal["genesis"] = "genesis"
    format: int = FORMAT
    #: Random, so that no two runs have one id.
    nonce: Digest
    coordinator: Key
    simulated: bool
    members: Annotated[Many[Member], Field(min_length=1)]
    model: ModelSpec
    weights: Digest
    task: TaskSpec
    validation: ValidationSpec
    rules: Rules
    commitment: Digest

    @model_validator(mode="after")
    def _the_validation_set_can_be_run(self) -> Self:
        if self.validation.samples * self.task.outputs > MAX_OUTPUTS:
            raise ValueError(f"validation samples times the model's outputs must be at most {MAX_OUTPUTS}")
        return self

    @property
    def pot_count(self) -> int:
        return max(self.task.pots, default=0) + 1


class Update(Record):
    member: Known
    digest: Digest
    signature: Signature
    rejected: Defect | None


class Absence(Record):
    """The reason is the coordinator's word: nothing signed can prove it."""

    member: Known
    reason: Literal["no reply", "bad signature", "too large"]


class Scores(Record):
    member: Known
    #: What the norm bound left of the update, in score units.
    kept: Score
    #: FedCM's impact after this round.
    fedcm: Score
    #: The member's share of the round's work, and its weight's share of the positive Shapley values.
    #: Then the sampling error of its values' sum, and how far its whole update lowered and raised losses.
    #: The papers' game has none of the five.
    work: Score = 0
    par: Score = 0
    doubt: Score = 0
    lowered: Score = 0
    raised: Score = 0
    #: This round's value on each pot, and its standard error.
    shapley: Many[Score]
    errors: Many[Score]

    @property
    def row(self) -> list[int]:
        """As `contrib.shares.split` takes it."""
        return [*(getattr(self, column) for column in COLUMNS), *self.shapley]


class Metrics(Record):
    #: The new model's summed loss in measurement units, and the validation samples that it has right.
    loss: Count
    correct: Count
    #: Samples that DPVS left out (the mean over the round's draws, rounded down), and cells measured.
    pruned: Count
    cells: Count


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
    scores: Many[Scores]
    metrics: Metrics

    @property
    def admitted(self) -> list[Update]:
        return [update for update in self.updates if update.rejected is None]


class Approval(Record):
    key: Key
    signature: Signature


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
