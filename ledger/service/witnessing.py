"""What the witnesses have cosigned of a served run."""

from datetime import UTC, datetime
from typing import NamedTuple, Self

from ledger.chain.finality import Closing, closings, times_by_period
from ledger.chain.policy import Policy
from ledger.chain.state import Chain
from ledger.storage.source import Source


class Witnessing(NamedTuple):
    policy: Policy
    #: When each witness cosigned the newest checkpoint, by its own clock, if it has.
    cosigned: dict[str, datetime]
    closings: list[Closing]

    @classmethod
    def of(cls, chain: Chain, source: Source, note: str | None) -> Self | None:
        """None if genesis names no witnesses. `note` is the newest checkpoint."""
        if (policy := chain.policy) is None:
            return None
        found = policy.cosignatures(note) if note else {}
        cosigned = {name: datetime.fromtimestamp(seconds, UTC) for name, (_, seconds) in found.items()}
        return cls(policy, cosigned, closings(chain, source.checkpoints()))

    @property
    def times(self) -> dict[int, datetime]:
        return times_by_period(self.closings)

    @property
    def awaited(self) -> Closing | None:
        """The first settlement, or the seal, that lacks the quorum."""
        return next((each for each in self.closings if each.time is None), None)
