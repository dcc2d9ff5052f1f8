"""A first linear layer is linear in its weights: run it once for each update, and mix its outputs."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from contrib.evaluator.program import FirstLayer, Program
from fl_core.exact import Ints
from fl_core.modules import send

_MOST_VALUES = {"cpu": 2**28, "cuda": 2**30}


class SharedLayer:
    def __init__(self, program: Program, first: FirstLayer, stack: Tensor, inputs: Tensor) -> None:
        state = program.split(stack)
        self._features, self._inputs = first.features, inputs
        self._weight, self._bias = state[first.weight].flatten(0, 1), state[first.bias].flatten()
        self._known = np.zeros(len(inputs), bool)
        #: [row of the stack, sample, unit], where the sample has been prepared.
        self.outputs = inputs.new_empty(len(stack), len(inputs), program.sizes[first.bias])
        #: The names of all other tensors.
        self.later = [name for name in program.sizes if name not in (first.weight, first.bias)]

    @classmethod
    def of(cls, program: Program, stack: Tensor, inputs: Tensor) -> Self | None:
        first, most = program.first, _MOST_VALUES[inputs.device.type]
        fits = first and len(stack) * len(inputs) * program.sizes[first.bias] <= most
        return cls(program, first, stack, inputs) if first and fits else None

    def prepare(self, samples: Ints) -> None:
        missing = np.zeros_like(self._known)
        missing[samples] = ~self._known[samples]
        if missing.any():
            chosen = send(np.flatnonzero(missing), self._inputs.device)
            features = self._features(self._inputs.index_select(0, chosen))
            outputs = _linear(features, self._weight, self._bias).unflatten(1, (len(self.outputs), -1))
            self.outputs.index_copy_(1, chosen, outputs.transpose(0, 1))
            self._known |= missing

    def mix_each(self, weights: Tensor, chosen: Tensor) -> Tensor:
        """[coalition, sample, unit], for [coalition, row] weights and each coalition's own samples."""
        rows, samples, _ = self.outputs.shape
        places = chosen[..., None] + samples * torch.arange(rows, device=chosen.device)
        factors = weights[:, None].expand_as(places).flatten(0, 1)
        mixed = functional.embedding_bag(
            places.flatten(0, 1), self.outputs.flatten(0, 1), mode="sum", per_sample_weights=factors
        )
        return mixed.view(*chosen.shape, -1)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if x.is_cuda or x.dtype != torch.float32:
        return torch.addmm(bias, x, weight.T)
    # As a 1×1 convolution it goes to oneDNN, which uses the widest vectors of any maker's CPU.
    return torch.conv2d(x.contiguous()[None, :, None].permute(0, 3, 1, 2), weight[..., None, None], bias)[
        0, ..., 0
    ].T
