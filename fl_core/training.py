"""A client's local training: plain mini-batch SGD, as in FedAvg."""

import copy
import math

import torch
from torch import Tensor, nn

from fl_core.devices import repeatable
from fl_core.modules import capture, layout_of, state_dict, upload
from fl_core.rules import TrainingRules
from fl_core.samples import Samples
from fl_core.tasks import Task
from fl_core.weights import Weights

DeviceSamples = tuple[Tensor, Tensor]

#: Fewer steps than this do not repay recording a CUDA graph.
_GRAPH_FROM = 8


class Trainer:
    """One working copy of the model, which any number of clients can use in turn."""

    def __init__(self, module: nn.Module, task: Task, rules: TrainingRules, device: torch.device) -> None:
        self._layout = layout_of(module)
        self._module = copy.deepcopy(module).to(device).train()
        if all(tensor.dim() != 5 for tensor in self._module.state_dict().values()):
            self._module.to(memory_format=torch.channels_last)
        self._parameters: list[Tensor] = [each for each in self._module.parameters() if each.requires_grad]
        self._task, self._rules, self._device = task, rules, device
        self._static = device.type == "cuda" and all(map(_is_static, self._module.modules()))
        #: For each batch size: a recorded step, and the inputs and targets that it reads.
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def place(self, data: Samples) -> DeviceSamples:
        """Put a client's data on the device, where it stays for the whole run, if there is room."""
        crowded = self._device.type == "cuda" and data.x.nbytes > _room(self._device)
        home = torch.device("cpu") if crowded else self._device
        return upload(data.x, home), upload(data.y, home)

    def train(self, base: Weights, data: DeviceSamples, seed: int) -> Weights:
        """The same arguments give the same bytes on one machine."""
        x, y = data
        # Batches of nearly equal size: a last batch of one sample would break BatchNorm.
        batches = min(math.ceil(len(y) / self._rules.batch_size), max(len(y) // 2, 1))
        if graphed := self._static and x.is_cuda and batches >= _GRAPH_FROM:
            for size in {len(y) // batches, math.ceil(len(y) / batches)} - self._graphs.keys():
                self._record(x[:size].clone(), y[:size].clone())
        self._module.load_state_dict(state_dict(base, self._device), strict=False)
        with repeatable(seed, self._device):
            self.descend(data, batches, graphed=graphed)
        return capture(self._module.state_dict(), self._layout)

    def descend(self, data: DeviceSamples, batches: int, *, graphed: bool = False) -> None:
        """Every step of every epoch. None waits for the device, if the data is on it."""
        x, y = data
        for _ in range(self._rules.epochs):
            for batch in torch.randperm(len(y), device=x.device).tensor_split(batches):
                if graphed:
                    graph, inputs, targets = self._graphs[len(batch)]
                    torch.index_select(x, 0, batch, out=inputs)
                    torch.index_select(y, 0, batch, out=targets)
                    graph.replay()
                else:
                    self._step(x[batch].to(self._device), y[batch].to(self._device))

    def _step(self, x: Tensor, y: Tensor) -> None:
        loss = self._task.training_loss(self._module(x), y)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            torch._foreach_add_(self._parameters, gradients, alpha=-float(self._rules.learning_rate))

    def _record(self, x: Tensor, y: Tensor) -> None:
        """A small model's step is mostly launches, and a graph makes them one."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        pool = next((earlier.pool() for earlier, _, _ in self._graphs.values()), None)
        stream.wait_stream(torch.cuda.current_stream())
        with repeatable(0, self._device):
            with torch.cuda.stream(stream):
                self._step(x, y)
            with torch.cuda.graph(graph, pool, stream):
                self._step(x, y)
        self._graphs[len(y)] = graph, x, y


def _room(device: torch.device) -> int:
    """Half of the memory is left for training and scoring."""
    free, whole = torch.cuda.mem_get_info(device)
    return free - whole // 2


def _is_static(layer: nn.Module) -> bool:
    """Whether its every step is known to launch the same kernels. A user's own code may decide otherwise."""
    known = type(layer).__module__.startswith(("torch.nn.", "torchvision.models.resnet"))
    hooked = layer._forward_hooks or layer._forward_pre_hooks
    return (
        known
        and not hooked
        and not isinstance(layer, nn.RNNBase)
        and getattr(layer, "momentum", 0) is not None
    )
