"""The baseline meter: an eager PyTorch loop, with `load_state_dict` for each coalition and batches of 256.

It shares no code with the evaluator, so the tests also use it as an oracle.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from contrib.merit.novelty import Centred, NewParts
from contrib.meter import MAX_GAIN, MAX_MARGIN, NUDGE, UNIT, Grid, Probes, Quantity, Shift, Swapped
from fl_core.aggregation import Mixture
from fl_core.exact import Floats, Ints
from fl_core.modules import state_dict
from fl_core.samples import Samples
from fl_core.weights import Weights


class Plain:
    def __init__(
        self, module: nn.Module, validation: Samples, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self._module, self._device, self._dtype = (
            copy.deepcopy(module).to(device, dtype).eval(),
            device,
            dtype,
        )
        self._x = torch.tensor(validation.x, dtype=dtype, device=device)
        self._y = torch.tensor(validation.y, device=device)
        self._mixture: Mixture | None = None

    @torch.inference_mode()
    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        results = []
        for grid in grids:
            self._prepare(grid.mixture)
            chosen = torch.tensor(grid.samples, device=self._device)
            x, y, rows = self._x[chosen], self._y[chosen], []
            probes = grid.mixture if isinstance(grid.mixture, Probes) else None
            base = probes and self._logits(np.zeros(len(probes.updates)), x)
            for mix in grid.mix:
                logits = self._logits(mix, x)
                if self._shifts is not None:
                    logits = logits - self._shifts.new_tensor(mix) @ self._shifts
                if probes:
                    found = [_probed(name, logits, base, y, probes) for name in grid.quantities]
                else:
                    found = [
                        _quantity("loss", logits, self._y[name.partners[grid.samples]])
                        if isinstance(name, Swapped)
                        else _quantity(name, logits, y)
                        for name in grid.quantities
                    ]
                rows.append(torch.stack(found))
            cells = (torch.stack(rows, 1) * UNIT).round().int().cpu().numpy()
            results.append(cells if grid.wanted is None else cells * grid.wanted)
        return results

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        raise NotImplementedError("only Shapley scoring is compared with this loop")

    def _logits(self, mix: Floats, x: Tensor) -> Tensor:
        weights = self._base + self._base.new_tensor(mix) @ self._changes
        pieces = weights.split([shape.numel() for shape in self._shapes.values()])
        state = {
            name: piece.view(self._shapes[name]) for name, piece in zip(self._shapes, pieces, strict=True)
        }
        self._module.load_state_dict(state | self._integers, strict=False)
        return torch.cat([self._module(batch) for batch in x.split(256)])

    def _prepare(self, mixture: Mixture) -> None:
        if mixture is self._mixture:
            return
        self._mixture, self._shifts, layout = mixture, None, mixture.base.layout
        state = state_dict(mixture.base, self._device)
        self._shapes = {name: tensor.shape for name, tensor in state.items() if tensor.is_floating_point()}
        self._integers = {name: tensor for name, tensor in state.items() if name not in self._shapes}
        base = self._base = self._vector(mixture.base)
        changes = self._changes = base.new_empty(len(mixture.updates), len(base))
        for change, update in zip(changes, mixture.updates, strict=True):
            change.copy_(self._vector(update) - base)
        if isinstance(mixture, NewParts):
            public = torch.stack([*(base - self._vector(model) for model in mixture.earlier), base])
            for layer, multiples in zip(layout.layers, mixture.copied, strict=True):
                rows = public[:, layer].unflatten(1, (multiples.shape[2], -1))
                changes[:, layer] -= torch.einsum("uvr,vrw->urw", base.new_tensor(multiples), rows).flatten(1)
        changes[:, layout.parameters] *= base.new_tensor(mixture.scales[:, :1])
        changes[:, layout.buffers] *= base.new_tensor(mixture.scales[:, 1:])
        if isinstance(mixture, Centred):
            x, alone = self._x[mixture.anchors], np.eye(len(changes) + 1, len(changes), k=-1)
            means = torch.stack([self._logits(mix, x).mean(0) for mix in alone])
            self._shifts = means[1:] - means[0]

    def _vector(self, weights: Weights) -> Tensor:
        return torch.tensor(weights.floats, dtype=self._dtype, device=self._device)


def _probed(name: Quantity, logits: Tensor, base: Tensor, y: Tensor, probes: Probes) -> Tensor:
    pots, chances = probes.pots, base.softmax(1)
    chances[:, probes.absent.tolist()] = 0
    chances /= chances.sum(1, keepdim=True)
    if name == "move":
        return (logits - base).abs().amax(1).clamp(max=MAX_GAIN)
    if isinstance(name, Shift):
        change = NUDGE * base.new_tensor(pots == name.pot)
    else:
        change = NUDGE * base if name == "sharpening" else logits - base
    return ((functional.one_hot(y, len(pots)) - chances) * change).sum(1).clamp(-MAX_GAIN, MAX_GAIN)


def _quantity(name: Quantity, logits: Tensor, y: Tensor) -> Tensor:
    if name == "judge":
        return (logits.argmax(1) == y).to(logits.dtype)
    if name == "margin":
        own = logits.gather(1, y[:, None])[:, 0]
        return (own - logits.scatter(1, y[:, None], -torch.inf).amax(1)).clamp(-MAX_MARGIN, MAX_MARGIN)
    loss = functional.cross_entropy(logits, y, reduction="none")
    return loss.clamp(max=max(5, 2 * np.log(logits.shape[1]))) if name == "loss" else (-loss).exp()
