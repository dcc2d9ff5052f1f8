"""What a model's outputs mean. A task gives a loss for each sample, and all else can follow from that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_core import exact
from fl_core.adapter import own_module
from fl_core.errors import InputError
from fl_core.exact import Ints
from fl_core.preprocessing import DataSpec
from fl_core.samples import IGNORED, TARGET_UNIT

#: What a round's model is measured by, beside its loss and the samples that it has right.
Metric = Literal["binary", "classes", "labels", "masks"]


_MOST_LABELS = 16


class Task(ABC):
    """Outputs are [coalition, sample, output], targets [sample, ...], and results [coalition, sample].

    A sample's outputs are those of each of its positions in turn.
    """

    outputs: int
    positions: int = 1
    #: What each class counts for. Empty: the same.
    class_weights: tuple[float, ...] = ()

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @property
    def loss_cap(self) -> float:
        return 16.0

    @property
    def metric(self) -> Metric | None:
        return None

    def training_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of one model's [sample, output]."""
        return self.loss(outputs[None], targets).mean()

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """How fast the loss falls as each output rises. It has the outputs' shape."""
        with torch.inference_mode(False), torch.enable_grad():
            free = outputs.clone().requires_grad_()
            return torch.autograd.grad(self.loss(free, targets.clone()).sum(), free)[0].neg_()

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Positive where the sample is judged right. Here, that is where the confidence is over a half."""
        return self.loss(outputs, targets).neg() + math.log(2)

    def confidence(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(outputs, targets).clamp(min=0).neg().exp()

    @property
    def group_count(self) -> int:
        return 1

    def groups(self, targets: Ints) -> Ints:
        """The group by which each sample's pot is chosen."""
        return np.zeros(len(targets), np.int64)

    @property
    def shiftable(self) -> int:
        """How many of a position's outputs anyone could raise, each by itself, with no data."""
        return self.group_count

    def absent(self, targets: Ints) -> Ints:
        """Those of them that are no sample's label. Lowering one helps every sample, whatever it is."""
        return np.zeros(0, np.int64)

    def blind_loss(self, targets: Ints) -> float | None:
        """A mean loss that no model beats if it ignores its inputs, where one is known."""
        return None

    @property
    def nats(self) -> float:
        """About how much evidence a fall of 1 in one sample's loss is. A sample's labels are related."""
        return min(self.positions, _MOST_LABELS)

    def by_position(self, outputs: Tensor) -> Tensor:
        return torch.unflatten(outputs, -1, (self.positions, -1))

    def _weighed(self, like: Tensor) -> Tensor | None:
        weights = torch.tensor(self.class_weights, dtype=like.dtype)
        return weights.to(like.device, non_blocking=True) if self.class_weights else None


@dataclass(frozen=True)
class Classification(Task):
    """A sample is right if its class has the highest output. Weights count whole samples, outside `loss`."""

    outputs: int
    class_weights: tuple[float, ...] = ()

    @property
    def loss_cap(self) -> float:
        return max(5.0, 2 * exact.ln(self.outputs))

    @property
    def metric(self) -> Metric | None:
        return "binary" if self.outputs == 2 else "classes"

    @property
    def group_count(self) -> int:
        return self.outputs

    def training_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, self._weighed(outputs))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.logsumexp(-1) - outputs.gather(-1, _true_class(outputs, targets)).squeeze(-1)

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.zeros_like(outputs).scatter_(-1, _true_class(outputs, targets), 1) - outputs.softmax(-1)

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        true = _true_class(outputs, targets)
        return outputs.gather(-1, true).squeeze(-1) - outputs.scatter(-1, true, -torch.inf).amax(-1)

    def groups(self, targets: Ints) -> Ints:
        return targets

    def absent(self, targets: Ints) -> Ints:
        return np.setdiff1d(np.arange(self.group_count), self.groups(targets)).astype(np.int64)

    def blind_loss(self, targets: Ints) -> float | None:
        """With weights, luck on a few heavy samples could beat it."""
        return None if self.class_weights else _entropy(targets, (), self.loss_cap)


@dataclass(frozen=True)
class NextWord(Classification):
    """Classification among the tokens, in one pot. Perplexity is e to the mean loss."""

    @property
    def metric(self) -> None:
        return None

    @property
    def group_count(self) -> int:
        return 1

    def groups(self, targets: Ints) -> Ints:
        return np.zeros_like(targets)


@dataclass(frozen=True)
class Regression(Task):
    """Squared error on standardised targets. A sample is right if it is off by less than `within`."""

    within: float
    outputs: int = 1

    def training_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Huber's loss, so that one far target cannot make a step diverge."""
        return functional.huber_loss(outputs[..., 0], targets.to(outputs.dtype) / TARGET_UNIT, delta=2.0)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _error(outputs, targets).square()

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """It grows no further once the loss has met its cap."""
        return -2 * _error(outputs, targets).clamp(-4, 4)[..., None]

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.within - _error(outputs, targets).abs()

    def blind_loss(self, targets: Ints) -> float:
        """Under the cap the best constant need not be the mean, so some of the targets are tried too."""
        y = targets / TARGET_UNIT
        constants = np.array([exact.total(y) / len(y), *np.sort(y)[np.arange(32) * len(y) // 32]])
        return min(float(exact.total(np.minimum(np.square(y - c), self.loss_cap))) for c in constants) / len(
            y
        )

    @property
    def nats(self) -> float:
        return 0.5


@dataclass(frozen=True)
class MultiLabel(Task):
    """One logit for each label. A sample is right if every label is. A weight is that of a label's yes."""

    outputs: int
    class_weights: tuple[float, ...] = ()

    @property
    def metric(self) -> Metric:
        return "labels"

    @property
    def shiftable(self) -> int:
        return self.outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        bits = targets.to(outputs.dtype).expand_as(outputs)
        return functional.binary_cross_entropy_with_logits(
            outputs, bits, pos_weight=self._weighed(outputs), reduction="none"
        ).mean(-1)

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs * (2 * targets - 1)).amin(-1)

    def absent(self, targets: Ints) -> Ints:
        return np.flatnonzero(~targets.any(axis=0))

    def blind_loss(self, targets: Ints) -> float | None:
        if self.class_weights:
            return None
        return float(exact.total([_entropy(label, (), self.loss_cap) for label in targets.T])) / self.outputs


@dataclass(frozen=True)
class Positions(Task):
    """A class at each position, as in a language model. The loss is the mean over those not ignored."""

    outputs: int
    positions: int = 1
    class_weights: tuple[float, ...] = ()

    @property
    def loss_cap(self) -> float:
        return max(5.0, 2 * exact.ln(self.outputs // self.positions))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        each = targets.flatten(1).expand(len(outputs), -1, -1)
        losses = functional.cross_entropy(
            self.by_position(outputs).flatten(0, 2), each.flatten(), self._weighed(outputs), reduction="none"
        )
        return losses.view(each.shape).sum(-1) / (each != IGNORED).sum(-1).clamp(min=1)

    def blind_loss(self, targets: Ints) -> float:
        return _entropy(targets[targets != IGNORED], self.class_weights, self.loss_cap)


@dataclass(frozen=True)
class Segmentation(Positions):
    """The same, where the positions are pixels."""

    @property
    def metric(self) -> Metric:
        return "masks"

    @property
    def shiftable(self) -> int:
        return self.outputs // self.positions

    def absent(self, targets: Ints) -> Ints:
        return np.setdiff1d(np.arange(self.shiftable), targets).astype(np.int64)


class OwnLoss(Task):
    """The loss is the model's `sample_loss`. Where the labels are a known task's, that still judges."""

    def __init__(self, spec: DataSpec, usual: Task | None, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.outputs, self.positions = spec.positions * spec.outputs, spec.positions
        self._spec, self._usual, self._loss = spec, usual, loss

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        spec = self._spec
        if spec.kind in ("regression", "custom", "multi-label"):
            targets = targets.to(outputs.dtype) / (1 if spec.kind == "multi-label" else TARGET_UNIT)
        if self.positions > 1:
            outputs = outputs.unflatten(-1, (*spec.label_shape, -1))
            outputs = outputs.movedim(-1, 2) if spec.kind == "segmentation" else outputs
        losses = self._loss(outputs.flatten(0, 1), targets.expand(len(outputs), *targets.shape).flatten(0, 1))
        if losses.shape != (len(outputs) * len(targets),):
            raise InputError(
                f"sample_loss must give one loss for each sample, not shape {tuple(losses.shape)}"
            )
        return losses.view(outputs.shape[:2])

    @property
    def metric(self) -> Metric | None:
        return self._usual.metric if self._usual else None

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._usual.margin(outputs, targets) if self._usual else super().margin(outputs, targets)

    @property
    def group_count(self) -> int:
        return self._usual.group_count if self._usual else 1

    def groups(self, targets: Ints) -> Ints:
        return self._usual.groups(targets) if self._usual else super().groups(targets)

    @property
    def shiftable(self) -> int:
        return self._usual.shiftable if self._usual else self.outputs


def task_of(spec: DataSpec, module: nn.Module | None = None) -> Task:
    """The module is needed where the loss is its own."""
    weights, outputs = tuple(map(float, spec.class_weights)), spec.positions * spec.outputs
    usual: Task | None = None
    if spec.target:
        usual = Regression(float(spec.target.within))
    elif spec.kind in ("segmentation", "language-model"):
        usual = (Segmentation if spec.kind == "segmentation" else Positions)(outputs, spec.positions, weights)
    elif spec.kind != "custom":
        kinds = {"classification": Classification, "next-word": NextWord, "multi-label": MultiLabel}
        usual = kinds[spec.kind](outputs, weights)
    if usual and not spec.own_loss:
        return usual
    if not callable(loss := getattr(module and own_module(module), "sample_loss", None)):
        raise InputError(
            "this task needs a model of the form FILE.py:FACTORY with a method sample_loss(outputs, targets)"
        )
    return OwnLoss(spec, usual, loss)


def _entropy(labels: Ints, weights: tuple[float, ...], cap: float) -> float:
    """A model could give up a rare class, lose the cap on it, and gain up to 1 on the others."""
    classes, counts = np.unique(labels, return_counts=True)
    parts = counts * (np.array(weights)[classes] if weights else 1.0)
    surprises = [min(exact.ln(each), cap - 1) for each in (exact.total(parts) / parts).tolist()]
    return float(exact.dots(parts, np.array(surprises))) / len(labels)


def _error(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs[..., 0] - targets.to(outputs.dtype) / TARGET_UNIT


def _true_class(outputs: Tensor, targets: Tensor) -> Tensor:
    return targets[None, :, None].expand(len(outputs), -1, 1)
