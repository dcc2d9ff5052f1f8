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


class Trainer:
    """One working copy of the model, which any number of clients can use in turn."""

    def __init__(self, module: nn.Module, task: Task, rules: TrainingRules, device: torch.device) -> None:
        self._layout = layout_of(module)
        self._module = copy.deepcopy(module).to(device).train()
        if all(tensor.dim() != 5 for tensor in self._module.state_dict().values()):
            self._module.to(memory_format=torch.channels_last)
        self._parameters: list[Tensor] = [each for each in self._module.parameters() if each.requires_grad]
        self._task, self._rules, self._device = task, rules, device

    def place(self, data: Samples) -> DeviceSamples:
        """Put a client's data on the device, where it stays for the whole run, if there is room."""
        crowded = self._device.type == "cuda" and data.x.nbytes > _room(self._device)
        home = torch.device("cpu") if crowded else self._device
        return upload(data.x, home), upload(data.y, home)

    def train(self, base: Weights, data: DeviceSamples, seed: int) -> Weights:
        """The same arguments give the same bytes on one machine."""
        count = len(data[1])
        # Batches of nearly equal size: a last batch of one sample would break BatchNorm.
        batches = min(math.ceil(count / self._rules.batch_size), max(count // 2, 1))
        self._module.load_state_dict(state_dict(base, self._device), strict=False)
        with repeatable(seed, self._device):
            self.descend(data, batches)
        return capture(self._module.state_dict(), self._layout)

    def descend(self, data: DeviceSamples, batches: int) -> None:
        """Every step of every epoch. None waits for the device, if the data is on it."""
        x, y = data
        for _ in range(self._rules.epochs):
            for batch in torch.randperm(len(y), device=x.device).tensor_split(batches):
                self._step(x[batch].to(self._device), y[batch].to(self._device))

    def _step(self, x: Tensor, y: Tensor) -> None:
        loss = self._task.training_loss(self._module(x), y)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            torch._foreach_add_(self._parameters, gradients, alpha=-float(self._rules.learning_rate))


def _room(device: torch.device) -> int:
    """Half of the memory is left for training and scoring."""
    free, whole = torch.cuda.mem_get_info(device)
    return free - whole // 2
