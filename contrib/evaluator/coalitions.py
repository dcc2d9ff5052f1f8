"""One mixture's coalitions on a device: building their weights, and running them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from contrib.evaluator.program import Program, State
from contrib.evaluator.stack import build_stack
from fl_core.aggregation import Mixture
from fl_core.exact import Floats, Ints
from fl_core.modules import upload

#: The most values in one step's widest activation: what fits a CPU's cache, or what fills a GPU.
_STEP = {"cpu": 2**20, "cuda": 2**28}
#: The most values of a shared first layer's outputs that are kept.
_SHARED = {"cpu": 2**28, "cuda": 2**30}
_LEAST_BATCH = 128


class Coalitions:
    def __init__(self, program: Program, mixture: Mixture, inputs: Tensor) -> None:
        self.mixture, self._program, self._inputs = mixture, program, inputs
        self._device = inputs.device
        self._stack = build_stack(program, mixture, inputs.dtype)
        layout = mixture.base.layout
        integers = upload(mixture.base.integers, self._device)
        self._integers = {
            spec.name: integers[layout.spans[spec.name]].view(spec.shape)
            for spec in layout.tensors
            if spec.kind == "integer"
        }
        units = program.sizes[program.first.bias] if program.first else 0
        fits = len(self._stack) * len(inputs) * units <= _SHARED[self._device.type]
        #: Whether many coalitions can be run in one call.
        self._batched = program.vectorisable and fits and self._stack.device == self._device
        self._first_known = np.zeros(len(inputs), bool)
        #: Kept here for the evaluator, which works them out once for each mixture.
        self.shifts: Tensor | None = None

    def outputs(self, mix: Floats, samples: Ints) -> Tensor:
        """[coalition, sample, output]."""
        program, chosen = self._program, self._send(samples)
        together = self._batched and (not program.kernels or self._few(len(samples)))
        if together and len(mix) + len(self.mixture.updates) > 1:
            return self._together(mix, samples, chosen)
        batches = self._inputs[chosen].tensor_split(-(-len(samples) // self._batch_size))
        return torch.stack([torch.cat([self._run(state, x) for x in batches]) for state in self._walk(mix)])

    def expect(self, samples: Ints) -> None:
        """Run the first layer of the base and of each update on these samples, once for all coalitions."""
        first, missing = self._program.first, np.unique(samples[~self._first_known[samples]])
        if first is None or not self._batched or not len(missing) or not self.mixture.updates:
            return
        state, chosen = self._program.split(self._stack), self._send(missing)
        features = first.features(self._inputs[chosen])
        self._first_outputs[:, chosen] = torch.baddbmm(
            state[first.bias][:, None], features.expand(len(self._stack), -1, -1), state[first.weight].mT
        )
        self._first_known[missing] = True

    @cached_property
    def _first_outputs(self) -> Tensor:
        """[base or update, sample, unit]."""
        assert self._program.first is not None
        units = self._program.sizes[self._program.first.bias]
        return self._inputs.new_empty(len(self.mixture.updates) + 1, len(self._inputs), units)

    @property
    def _batch_size(self) -> int:
        return max(_STEP[self._device.type] // self._program.width, _LEAST_BATCH)

    def _few(self, samples: int) -> bool:
        """Whether one coalition alone would leave a GPU waiting for launches."""
        return self._device.type == "cuda" and samples <= 512

    def _send(self, array: Floats | Ints) -> Tensor:
        return torch.tensor(array).to(self._device, non_blocking=True)

    def _walk(self, mix: Floats) -> Iterator[State]:
        """Each coalition's weights in turn. Along a permutation that takes one addition a model."""
        base = self._stack[0].to(self._device)
        vector, held = base.clone(), np.zeros(mix.shape[1])
        state = self._program.split(vector) | self._integers
        for row in mix:
            if (row != held)[held != 0].any():  # never subtract: a huge update would not cancel
                vector.copy_(base)
                held = np.zeros_like(row)
            for index in np.flatnonzero(row != held).tolist():
                vector.add_(self._stack[index + 1].to(self._device), alpha=row[index])
            held = row
            yield self._program.fold(state)

    def _run(self, state: State, x: Tensor) -> Tensor:
        first = self._program.first
        if first is None:
            return self._program.run(state, self._fresh(x), None)
        hidden = torch.addmm(state[first.bias], first.features(self._fresh(x)), state[first.weight].T)
        return self._program.run(state, self._fresh(x), hidden)

    def _fresh(self, x: Tensor) -> Tensor:
        """A copy, because a model may write to its input."""
        channels_last = self._program.kernels and x.dim() == 4
        return x.clone(memory_format=torch.channels_last if channels_last else torch.contiguous_format)

    def _together(self, mix: Floats, samples: Ints, chosen: Tensor) -> Tensor:
        """Many coalitions in each call, their weights mixed by one matrix product."""
        program, stack = self._program, self._stack
        weights = self._send(np.insert(mix, 0, 1, axis=1)).to(stack.dtype)
        shared = program.first if self.mixture.updates else None
        names, width, hidden = list(program.sizes), program.width, None
        if shared:
            self.expect(samples)
            hidden = self._first_outputs.index_select(1, chosen)
            names = [name for name in names if name not in (shared.weight, shared.bias)]
            stack = self._later_layers
        run = torch.vmap(self._one_of_many, (0, None, 0 if shared else None))
        step = _STEP[self._device.type]
        batch = min(len(samples), self._batch_size)
        rows = max(min(step // (batch * width), 4 * step // max(stack.shape[1], 1)), 1)
        inputs = self._inputs[chosen]
        results = []
        for part in weights.split(rows):
            state = program.fold(program.split(part @ stack, names))
            pieces = []
            for start in range(0, len(samples), batch):
                span = slice(start, start + batch)
                mixed = None if hidden is None else torch.tensordot(part, hidden[:, span], 1)
                pieces.append(run(state, self._fresh(inputs[span]), mixed))
            results.append(torch.cat(pieces, 1))
        return torch.cat(results)

    def _one_of_many(self, state: State, x: Tensor, hidden: Tensor | None) -> Tensor:
        state = state | self._integers
        return self._run(state, x) if hidden is None else self._program.run(state, x, hidden)

    @cached_property
    def _later_layers(self) -> Tensor:
        """The stack without the shared first layer."""
        assert self._program.first is not None
        sizes, first = self._program.sizes, self._program.first
        pieces = zip(sizes, self._stack.split(list(sizes.values()), 1), strict=True)
        later = [piece for name, piece in pieces if name not in (first.weight, first.bias)]
        return torch.cat([self._stack[:, :0], *later], 1)
