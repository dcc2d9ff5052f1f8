"""The rules of training and aggregation."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from fl_core.schema import Number, Proportion, Record


class TrainingRules(Record):
    """FedAvg's C, E, B and η (McMahan et al., 2017)."""

    fraction: Annotated[Proportion, Field(gt=0)] = Decimal(1)
    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(32, ge=2, le=2**20)
    learning_rate: Annotated[Number, Field(gt=0)] = Decimal("0.05")

    def places(self, members: int) -> int:
        """How many of them are invited to a round."""
        return min(max(int(self.fraction * members + Decimal("0.5")), 1), members)


class AggregationRules(Record):
    method: Literal["fedavg", "attention"] = "fedavg"
    #: An update that, for its sample count, is longer than this multiple of the round's median is scaled
    #: down to it. Zero: no bound.
    norm_bound: Number = Decimal(2)
    #: FedCM's ε and β. Only attention aggregation uses the noise.
    step: Annotated[Number, Field(gt=0, le=16)] = Decimal("1.2")
    noise: Proportion = Decimal("0.001")
