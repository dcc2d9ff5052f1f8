"""A training step as a CUDA graph. A card runs a small model's kernels faster than Python can launch them."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fl_core.tasks import Classification, MultiLabel, Regression, Task

Gradients = Callable[[Tensor, Tensor], tuple[Tensor, ...]]

#: The layers of `mlp`, `cnn` and the ResNets. Each launches the same kernels on every batch of one size.
_STEADY = frozenset(
    {
        "torch.nn.modules.activation.ReLU",
        "torch.nn.modules.batchnorm.BatchNorm2d",
        "torch.nn.modules.container.Sequential",
        "torch.nn.modules.conv.Conv2d",
        "torch.nn.modules.flatten.Flatten",
        "torch.nn.modules.linear.Linear",
        "torch.nn.modules.pooling.AdaptiveAvgPool2d",
        "torch.nn.modules.pooling.MaxPool2d",
        "torchvision.models.resnet.BasicBlock",
        "torchvision.models.resnet.Bottleneck",
        "torchvision.models.resnet.ResNet",
    }
)
#: A graph keeps its memory, and a larger batch keeps the card busy without one.
_MOST_GRAPHS, _MOST_BATCH_BYTES = 4, 2**20
#: Batches of one size that run as usual first. That loads their kernels, and spares a rare size a graph.
_WARM_UP = 3


class _Graph(NamedTuple):
    kernels: torch.cuda.CUDAGraph
    x: Tensor
    y: Tensor
    gradients: tuple[Tensor, ...]


def is_steady(module: nn.Module, task: Task) -> bool:
    """A graph repeats kernels and runs no Python, so it would skip whatever a user's own code decides."""
    return (
        type(task) in (Classification, MultiLabel, Regression)
        and not task.class_weights  # they are uploaded in each step
        and all(
            f"{type(part).__module__}.{type(part).__name__}" in _STEADY
            and not (part._forward_hooks or part._forward_pre_hooks or part._backward_hooks)
            and getattr(part, "momentum", 0) is not None  # then Python reads the count of batches
            for part in module.modules()
        )
    )


class Graphed:
    """Gives the same bytes as `gradients`, in tensors that the next call overwrites."""

    def __init__(self, gradients: Gradients) -> None:
        self._gradients, self._met = gradients, Counter[torch.Size]()
        self._graphs: dict[torch.Size, _Graph | None] = {}

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        if (shape := x.shape) not in self._graphs:
            self._met[shape] += 1
            if self._met[shape] > _WARM_UP and len(self._graphs) < _MOST_GRAPHS:
                self._graphs[shape] = self._record(x, y) if x.nbytes <= _MOST_BATCH_BYTES else None
        if not (graph := self._graphs.get(shape)):
            return self._gradients(x, y)
        graph.x.copy_(x)
        graph.y.copy_(y)
        graph.kernels.replay()
        return graph.gradients

    def _record(self, x: Tensor, y: Tensor) -> _Graph | None:
        """Recording runs nothing, so no weight or statistic moves."""
        try:
            with torch.cuda.device(x.device):
                kernels, x, y = torch.cuda.CUDAGraph(), x.clone(), y.clone()
                with torch.cuda.graph(kernels, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    return _Graph(kernels, x, y, self._gradients(x, y))
        except RuntimeError:  # the card has no room for a graph's own memory, or cannot record one
            return None
