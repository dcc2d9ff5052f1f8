"""A client's local training, by the rules that genesis fixes."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from fl_core.augmentation import augmented
from fl_core.devices import free_memory, repeatable, too_small
from fl_core.graphs import Gradients, Graphed, is_steady
from fl_core.modules import capture, layout_of, state_dict, upload
from fl_core.rules import TrainingRules
from fl_core.samples import Samples
from fl_core.tasks import Task
from fl_core.weights import Weights

DeviceSamples = tuple[Tensor, Tensor]

#: The part of the learning rate that is left, once a part of the rounds has been played.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda _: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


class Trainer:
    """One working copy of the model, which any number of clients can use in turn."""

    def __init__(self, module: nn.Module, task: Task, rules: TrainingRules, device: torch.device) -> None:
        self._layout = layout_of(module)
        self._rules, self._device = rules, device
        mixed = rules.mixed_precision and device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        with self._memory_explained():
            self._module = copy.deepcopy(module).to(device).train()
            if all(tensor.dim() != 5 for tensor in self._module.state_dict().values()):
                self._module.to(memory_format=torch.channels_last)
        self._parameters: list[Tensor] = [each for each in self._module.parameters() if each.requires_grad]
        self._gradients: Gradients = partial(_gradients, self._module, self._parameters, task, mixed)
        if device.type == "cuda" and is_steady(module, task):
            self._gradients = Graphed(self._gradients)

    def place(self, data: Samples) -> DeviceSamples:
        """Put a client's data on the device, where it stays for the whole run, if there is room."""
        crowded = self._device.type == "cuda" and data.x.nbytes > _room(self._device)
        home = torch.device("cpu") if crowded else self._device
        return upload(data.x, home), upload(data.y, home)

    def train(self, base: Weights, data: DeviceSamples, seed: int, progress: float = 0.0) -> Weights:
        """The same arguments give the same bytes on one machine. `progress` is for the schedule."""
        count = len(data[1])
        # Batches of nearly equal size: a last batch of one sample would break BatchNorm.
        batches = min(math.ceil(count / self._rules.batch_size), max(count // 2, 1))
        with self._memory_explained():
            self._module.load_state_dict(state_dict(base, self._device), strict=False)
            with repeatable(seed, self._device):
                self.descend(data, batches, progress)
            return capture(self._module.state_dict(), self._layout)

    def descend(self, data: DeviceSamples, batches: int, progress: float = 0.0) -> None:
        """Every step of every epoch. None waits for the device, if the data is on it."""
        (x, y), rules = data, self._rules
        step = self._optimiser(float(rules.learning_rate) * _SCHEDULES[rules.schedule](progress))
        start = [each.detach().clone() for each in self._parameters] if rules.proximal else []
        for _ in range(rules.epochs):
            # Drawn on the host, so that the order does not depend on whether the card had room for the data.
            for batch in torch.randperm(len(y)).to(x.device, non_blocking=True).tensor_split(batches):
                inputs, targets = (part.index_select(0, batch).to(self._device) for part in data)
                if rules.augment:
                    inputs, targets = augmented(inputs, targets, rules.augment)
                gradients = self._gradients(inputs, targets)
                with torch.no_grad():
                    if start:
                        drift = torch._foreach_sub(self._parameters, start)
                        gradients = torch._foreach_add(gradients, drift, alpha=float(rules.proximal))
                    if rules.clip:
                        factor = (float(rules.clip) / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(
                            max=1
                        )
                        gradients = torch._foreach_mul(gradients, factor)
                    step(gradients)
                del gradients

    def _optimiser(self, rate: float) -> Callable[[Sequence[Tensor]], object]:
        """A function that takes one step along the given gradients."""
        rules, parameters, decay = self._rules, self._parameters, float(self._rules.weight_decay)
        if rules.optimiser == "sgd" and not rules.momentum and not decay:  # torch.optim takes seconds to load
            return lambda gradients: torch._foreach_add_(parameters, list(gradients), alpha=-rate)
        optimiser = (
            torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)
            if rules.optimiser == "adamw"
            else torch.optim.SGD(parameters, rate, float(rules.momentum), weight_decay=decay)
        )

        def step(gradients: Sequence[Tensor]) -> None:
            for parameter, gradient in zip(parameters, gradients, strict=True):
                alike = gradient.stride() == parameter.stride()  # a fused step takes that for granted
                parameter.grad = gradient if alike else torch.empty_like(parameter).copy_(gradient)
            optimiser.step()
            optimiser.zero_grad()

        return step

    @contextmanager
    def _memory_explained(self) -> Iterator[None]:
        """The batch size is one of the run's rules, so it cannot shrink to fit."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise too_small(
                self._device, f"train this model in batches of {self._rules.batch_size}"
            ) from error


def _gradients(
    module: nn.Module, parameters: list[Tensor], task: Task, mixed: bool, x: Tensor, y: Tensor
) -> tuple[Tensor, ...]:
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if mixed else nullcontext():
        outputs = module(x)
    return torch.autograd.grad(task.training_loss(outputs.float(), y), parameters, materialize_grads=True)


def _room(device: torch.device) -> int:
    """Half of the memory is left for training and scoring."""
    return free_memory(device) - torch.cuda.mem_get_info(device)[1] // 2
