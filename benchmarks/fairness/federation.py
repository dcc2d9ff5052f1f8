"""A federation that is played in memory, and what comes of it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from contrib.payout_rule import Account
from contrib.scorer import Scorer
from contrib.scoring_rules import EvidenceScoring
from fl_core.admission import find_defect
from fl_core.aggregation import Aggregate
from fl_core.exact import Floats
from fl_core.models import build_model
from fl_core.modules import capture, state_dict
from fl_core.rules import AggregationRules
from fl_core.samples import TARGET_UNIT, Samples
from fl_core.tasks import Classification, Regression, Task

CPU = torch.device("cpu")

#: Makes a member's update in the model. It is also given the global models' parameters so far.
Conduct = Callable[["Member", nn.Module, Sequence[Tensor]], None]


def loss_of(outputs: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point():
        return functional.huber_loss(outputs[:, 0], y, delta=2.0)
    return functional.cross_entropy(outputs, y)


def batches_of(rows: int, epochs: int) -> list[Tensor]:
    return [batch for _ in range(epochs) for batch in torch.randperm(rows).tensor_split(math.ceil(rows / 32))]


def descend(model: nn.Module, x: Tensor, y: Tensor, rate: float, batches: Sequence[Tensor]) -> None:
    parameters = list(model.parameters())
    for rows in batches:
        gradients = torch.autograd.grad(loss_of(model(x[rows]), y[rows]), parameters)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=rate)


def trains(member: "Member", model: nn.Module, _models: Sequence[Tensor] = ()) -> None:
    descend(model, member.x, member.y, member.rate, batches_of(len(member.y), member.epochs))


@dataclass(frozen=True)
class Member:
    x: Tensor
    y: Tensor
    #: The count that it enrols with, and how many of its first rows are really its own. None: all its rows.
    claim: int | None = None
    real: int | None = None
    rate: float = 0.05
    epochs: int = 1
    conduct: Conduct = trains
    first_round: int = 1


@dataclass(frozen=True)
class Federation:
    members: Sequence[Member]
    validation: tuple[Tensor, Tensor]
    rounds: int = 15
    #: A built-in model's name, or a function from the number of outputs.
    model: str | Callable[[int], nn.Module] = "mlp"
    fraction: float = 1
    #: Who trains the model before round 1, if anyone.
    pretrainer: Member | None = None
    aggregation: AggregationRules = field(default_factory=AggregationRules)
    first_order: bool = False

    def with_first(self, **changes: object) -> "Federation":
        """Member 0 is the odd one out."""
        return replace(self, members=[replace(self.members[0], **changes), *self.members[1:]])

    @property
    def counts(self) -> dict[str, int]:
        return {str(at): member.claim or len(member.y) for at, member in enumerate(self.members)}

    @property
    def task(self) -> Task:
        y = self.validation[1]
        return Regression(0.5) if y.is_floating_point() else Classification(int(y.max()) + 1)

    @property
    def samples(self) -> Samples:
        x, y = self.validation
        return Samples(x.numpy(), ((y * TARGET_UNIT).round() if y.is_floating_point() else y).long().numpy())

    def initial_model(self) -> nn.Module:
        shape, outputs = tuple(self.validation[0].shape[1:]), self.task.outputs
        model = (
            build_model(self.model, shape, outputs) if isinstance(self.model, str) else self.model(outputs)
        )
        if self.pretrainer:
            trains(self.pretrainer, model)
        return model


@dataclass(frozen=True)
class Played:
    initial: nn.Module
    tally: dict[str, Account]
    #: Percent of the budget, for each member.
    paid: Floats
    #: Percent of the validation samples that the last model has right.
    accuracy: float
    #: Each round's members and aggregate, if they were to be kept.
    rounds: list[tuple[list[str], Aggregate]]


def play(federation: Federation, seed: int, *, keep_rounds: bool = False) -> Played:
    """It draws from torch's generator, which the caller seeds."""
    initial, counts, members = federation.initial_model(), federation.counts, federation.members
    scorer = Scorer(
        initial,
        federation.task,
        federation.samples,
        federation.rounds,
        EvidenceScoring(first_order=federation.first_order),
        federation.aggregation,
        seed=seed,
    )
    model, layout, turns = copy.deepcopy(initial), scorer.model.layout, np.zeros(len(members))
    models, rounds = list[Tensor](), []
    for number in range(1, federation.rounds + 1):
        base, updates = state_dict(scorer.model, CPU), {}
        model.load_state_dict(base)
        models.append(parameters_to_vector(model.parameters()).detach())
        invited = [at for at, member in enumerate(members) if member.first_round <= number]
        if federation.fraction < 1:  # those with the fewest turns, as in a ledger
            joining = [at for at in invited if members[at].first_round == number > 1]
            turns[joining] = min(turns[at] for at in invited if at not in joining)
            order = sorted(invited, key=lambda at: (turns[at], torch.rand(1).item()))
            invited = sorted(order[: round(federation.fraction * len(invited))])
            turns[invited] += 1
        for at in invited:
            model.load_state_dict(base)
            members[at].conduct(members[at], model.train(), models)
            if not find_defect((update := capture(model.state_dict(), layout)).data, layout):
                updates[str(at)] = update
        scored = scorer.play(updates, counts)
        rounds += [(list(updates), scored.facts.aggregate)] if keep_rounds else []
    shares = scorer.shares()
    paid = np.array([100 * shares.get(name, 0) for name in counts])
    return Played(initial, scorer.tally, paid, 100 * scored.correct / len(federation.validation[1]), rounds)
