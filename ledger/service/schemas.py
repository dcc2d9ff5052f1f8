"""The bodies of the API's replies."""

from datetime import datetime

from pydantic import BaseModel, Field

from contrib.registry import AnyScores
from ledger.service.tokens import Role


class Problem(BaseModel):
    detail: str


class Run(BaseModel):
    name: str
    ledger: str | None
    checkpoint: str | None
    signatures: int = Field(description="The lines on the signed checkpoint. More can come after the seal.")
    rounds: int
    sealed: bool
    stored_at: datetime | None = Field(description="When the last block was stored, by the server's disk.")
    role: Role | None = Field(description="What the caller's token is for this run.")
    damage: str | None = Field(description="What the server found wrong with the ledger, if anything.")
    fault: str | None = Field(description="Why the server has stopped checking a ledger that is not damaged.")


class StoredBlock(BaseModel):
    height: int
    body: str = Field(description="The block's msgpack, in base64.")
    signature: str = Field(description="The coordinator's signature, in base64.")


class BlockPage(BaseModel):
    blocks: list[StoredBlock]
    next: int | None = Field(description="The `start` of the next page.")


class RoundScores(BaseModel):
    height: int
    round: int
    scores: list[AnyScores] = Field(description="In units of 2⁻³².")
    metrics: dict[str, float] = Field(
        description="Of the new model: `loss`, `accuracy` and, where they suit the task, `auc`, "
        "`average_precision`, `macro_f1` and `dice`."
    )


class ScorePage(BaseModel):
    rounds: list[RoundScores]
    next: int | None


class Proof(BaseModel):
    size: int
    hashes: list[str] = Field(description="An RFC 6962 proof, in base64.")


class Member(BaseModel):
    number: int
    id: str
    key: str
    samples: int
    active: bool
    share: float
    amount_minor: int


class Objection(BaseModel):
    member: str
    round: int = Field(description="The round that lists the member as absent.")
    digest: str = Field(description="The SHA-256 of the update that the member says it sent.")
    block: int | None = Field(description="The block that carries it, or null for the final checkpoint.")
    amount_minor: int = Field(description="About how much it concerns. No payment depends on this.")


class Closing(BaseModel):
    period: int | None = Field(description="Null for the seal.")
    block: int
    time: datetime | None = Field(description="By when the quorum had cosigned it, if it has.")
    checkpoint: str | None = Field(description="The cosigned checkpoint that shows this.")


class Witnesses(BaseModel):
    policy: str | None = Field(description="Genesis's C2SP tlog-policy, if it has one.")
    cosigned: dict[str, datetime] = Field(description="Who has cosigned the newest checkpoint, and when.")
    closings: list[Closing] = Field(description="Each settlement, and the seal.")
