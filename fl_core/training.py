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
        """Put a client's data on the device, where it stays for the whole run."""
        return upload(data.x, self._device), upload(data.y, self._device)

    def train(self, base: Weights, data: DeviceSamples, seed: int) -> Weights:
        """The same arguments give the same bytes on one machine."""
        x, y = data
        self._module.load_state_dict(state_dict(base, self._device), strict=False)
        # Batches of nearly equal size: a last batch of one sample would break BatchNorm.
        batches = min(math.ceil(len(y) / self._rules.batch_size), max(len(y) // 2, 1))
        with repeatable(seed, self._device):
            for _ in range(self._rules.epochs):
                for batch in torch.randperm(len(y), device=self._device).tensor_split(batches):
                    self._step(x[batch], y[batch])
        return capture(self._module.state_dict(), self._layout)

    def _step(self, x: Tensor, y: Tensor) -> None:
        loss = self._task.training_loss(self._module(x), y)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            torch._foreach_add_(self._parameters, gradients, alpha=-float(self._rules.learning_rate))
