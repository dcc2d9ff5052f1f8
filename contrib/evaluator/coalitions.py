"""One mixture's coalitions on a device: building their weights, and running them."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from contrib.evaluator.limits import Limits
from contrib.evaluator.operators import linear
from contrib.evaluator.program import Program, State
from contrib.evaluator.sharing import SharedLayer
from contrib.evaluator.stack import build_stack
from contrib.meter import Probes
from fl_core.aggregation import Mixture
from fl_core.exact import Floats, Ints
from fl_core.modules import send, upload

_LEAST_CPU_BATCH = 32
#: Up to this many samples, one convolutional model alone would leave a GPU waiting for launches.
_FEW = 512


class Coalitions:
    def __init__(self, program: Program, mixture: Mixture, inputs: Tensor, limits: Limits) -> None:
        self.mixture, self._program, self._inputs = mixture, program, inputs
        self._device = inputs.device
        self._stack = build_stack(program, mixture, limits.stack)
        layout = mixture.base.layout
        integers = upload(mixture.base.integers, self._device)
        self._integers = {
            spec.name: integers[layout.spans[spec.name]].view(spec.shape).to(program.dtypes[spec.name])
            for spec in layout.tensors
            if spec.kind == "integer"
        }
        self._mixable = program.vectorisable and bool(mixture.updates) and self._stack.device == self._device
        # Each probe has an update to itself, so probes have no work to share.
        shares = self._mixable and not isinstance(mixture, Probes)
        self._shared = SharedLayer.of(program, self._stack, inputs, limits.shared) if shares else None
        self._step = limits.step * (2 if self._shared else 1)
        if inputs.is_cuda:
            self._batch = max(self._step // program.width, 1)
        else:  # each call lays the weights out anew, which only a batch as large as they are repays
            self._batch = max(max(self._step, self._stack.shape[1]) // program.width, _LEAST_CPU_BATCH)

    def expect(self, samples: Ints) -> None:
        """Say which samples are about to be asked for, so that shared work is done in one go."""
        if self._shared:
            self._shared.prepare(samples)

    def outputs(self, mix: Floats, samples: Ints) -> Tensor:
        """From [shard, coalition, update] and [shard, sample] to [shard, coalition, sample, output]."""
        self.expect(samples.ravel())
        chosen, rows, width = send(samples, self._device), mix.shape[1], samples.shape[1]
        if not self._in_one_call(width):
            pairs = zip(mix, chosen, strict=True)
            outputs = [self._alone(state, own)[None] for part, own in pairs for state in self._walk(part)]
        else:
            at_once, outputs = self._rows_at_once(min(width, self._batch)), []
            shards = max(at_once // rows, 1)
            for at in range(0, len(mix), shards):
                batches = [self._given(part) for part in chosen[at : at + shards].split(self._batch, 1)]
                for start in range(0, rows, at_once):
                    part = mix[at : at + shards, start : start + at_once]
                    outputs.append(
                        self._together(np.concatenate(part), (self._spread(part, x) for x in batches))
                    )
        return torch.cat(outputs).view(*mix.shape[:2], width, -1)

    def scattered(self, mix: Floats, counts: Ints, samples: Ints) -> Tensor:
        """[cell, output], where each coalition in turn takes the next `count` samples. No count is zero."""
        self.expect(samples)
        starts = np.cumsum(counts) - counts
        if not self._in_one_call(int(np.median(counts))):
            chosen = send(samples, self._device).split(counts.tolist())
            pairs = zip(self._walk(mix), chosen, strict=True)
            return torch.cat([self._alone(state, own) for state, own in pairs])
        # Coalitions with like counts share a call, and the shorter ones repeat their last sample.
        order, places, results, done = np.argsort(-counts, kind="stable"), np.empty_like(counts), [], 0
        while len(order):
            width = int(counts[order[0]])
            alike = min(int(np.count_nonzero(3 * counts[order] >= 2 * width)), self._rows_at_once(width))
            rows, order = order[:alike], order[alike:]
            padded = samples[starts[rows, None] + np.minimum(np.arange(width), counts[rows, None] - 1)]
            weights, parts = self._weights(mix[rows]), send(padded, self._device).split(self._batch, 1)
            take = partial(self._shared.mix_each, weights) if self._shared else self._inputs.__getitem__
            results.append(self._together(mix[rows], map(take, parts)).flatten(0, 1))
            places[rows], done = done + width * np.arange(alike), done + padded.size
        cells = np.arange(len(samples)) + np.repeat(places - starts, counts)
        return torch.cat(results).index_select(0, send(cells, self._device))

    def _in_one_call(self, samples: int) -> bool:
        gpu = self._device.type == "cuda"
        return self._mixable and (not self._program.kernels or (gpu and samples <= _FEW))

    def _walk(self, mix: Floats) -> Iterator[State]:
        """Each coalition's weights in turn. Along a permutation that takes one addition a model."""
        base = self._stack[0].to(self._device)
        vector, held = base.clone() if mix.any() else base, np.zeros(mix.shape[1])
        for row in mix:
            if (row != held)[held != 0].any():  # never subtract: a huge update would not cancel
                vector.copy_(base)
                held = np.zeros_like(row)
            for index in np.flatnonzero(row != held).tolist():
                vector.add_(self._stack[index + 1].to(self._device), alpha=row[index])
            held = row
            # New views each time: cuDNN moves a recurrent layer's tensors to a buffer of its own.
            yield self._program.fold(self._program.split(vector) | self._integers)

    def _alone(self, state: State, chosen: Tensor) -> Tensor:
        batches = chosen.tensor_split(-(-len(chosen) // self._batch))
        return torch.cat([self._run(state, self._inputs.index_select(0, batch)) for batch in batches])

    def _run(self, state: State, x: Tensor) -> Tensor:
        first = self._program.first
        x = x.to(self._program.dtype, copy=True)  # a model may write to its input
        if first:
            x = linear(first.features(x), state[first.weight], state[first.bias])
        return self._program.run(state, x)

    def _weights(self, mix: Floats) -> Tensor:
        """What each row of the stack counts for."""
        return send(np.insert(mix, 0, 1, axis=-1), self._device).to(self._stack.dtype)

    def _rows_at_once(self, samples: int) -> int:
        step, values = self._step, max(self._mixed.shape[1], 1)
        return max(min(step // (samples * self._program.width), 4 * step // values), 1)

    def _given(self, chosen: Tensor) -> Tensor:
        """For [shard, sample] indices: the inputs, or the shared layer's outputs."""
        return self._shared.take(chosen) if self._shared else self._inputs[chosen]

    def _spread(self, mix: Floats, given: Tensor) -> Tensor:
        """Each coalition's own inputs, or one lot that they all take."""
        if self._shared:
            return (self._weights(mix) @ given.flatten(2)).view(-1, *given.shape[2:])
        return given if len(given) == 1 else given.repeat_interleave(mix.shape[1], 0)

    def _together(self, mix: Floats, batches: Iterable[Tensor]) -> Tensor:
        """Many coalitions in each call."""
        program, shared = self._program, self._shared
        state = program.fold(program.split(self._vectors(mix), shared.later if shared else None))

        def run(one: State, x: Tensor) -> Tensor:
            return (program.run if shared else self._run)(one | self._integers, x)

        each, alike = torch.vmap(run), torch.vmap(run, (0, None))
        return torch.cat([each(state, x) if len(x) == len(mix) else alike(state, x[0]) for x in batches], 1)

    def _vectors(self, mix: Floats) -> Tensor:
        """A product with the whole stack would take time in the square of the members, for probes."""
        if np.count_nonzero(mix, axis=1).max() > 1:
            return self._weights(mix) @ self._mixed
        own = self._mixed.index_select(0, send(1 + np.abs(mix).argmax(1), self._device))
        factors = send(mix.sum(1, keepdims=True), self._device).to(own.dtype)
        return torch.addcmul(self._mixed[0], own, factors, out=own)

    @cached_property
    def _mixed(self) -> Tensor:
        """The columns of the stack that are mixed for each coalition: all but a shared first layer's."""
        if not self._shared:
            return self._stack
        sizes = self._program.sizes
        pieces = dict(zip(sizes, self._stack.split(list(sizes.values()), 1), strict=True))
        return torch.cat([self._stack[:, :0], *(pieces[name] for name in self._shared.later)], 1)
