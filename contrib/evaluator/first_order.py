"""Probes that are measured to first order. Each sample goes through the base once, forwards and backwards."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from contrib.evaluator.checking import GAP, Disagreement
from contrib.evaluator.derivatives import Directions, Slope, by_layer, by_sample
from contrib.evaluator.readings import read_rates, slope_of, summarise_base
from contrib.meter import Grid, Probes
from fl_core.adapter import runs_of
from fl_core.exact import Ints
from fl_core.modules import send, state_dict
from fl_core.tasks import Task

_Way = Callable[[nn.Module, Tensor, Slope, Directions], tuple[Tensor, Tensor]]

_CHECKED_SAMPLES = 2


class FirstOrder:
    """The modules are in evaluation mode on the samples' device, and their weights are overwritten.

    `plain` is in float64, and checks `fast`. With no `fast`, it measures everything.
    """

    def __init__(
        self, fast: nn.Module | None, plain: nn.Module, probes: Probes, task: Task, x: Tensor, y: Tensor
    ) -> None:
        self.mixture, self._fast, self._plain = probes, fast, plain
        self._task, self._x, self._y = task, x, y
        dtype, base = next((fast or plain).parameters()).dtype, state_dict(probes.base, x.device)
        names = [spec.name for spec in probes.base.layout.tensors if spec.kind == "parameter"]
        self._directions = {
            name: x.new_empty(len(probes.updates), *base[name].shape, dtype=dtype) for name in names
        }
        for at, (update, scale) in enumerate(zip(probes.updates, probes.scales[:, 0].tolist(), strict=True)):
            for name, own in state_dict(update, x.device).items():
                if name in self._directions:  # a huge update must not overflow before it is scaled
                    self._directions[name][at] = (own.double() - base[name]) * scale
        self._known = np.zeros(len(y), bool)
        #: [sample, ...]: each direction's rate, and then what `summarise_base` gives.
        self._found: Tensor | None = None
        #: [direction, checked sample]: the fast rates less the plain ones.
        self._gaps: Tensor | None = None

    def read(self, grid: Grid, most: int) -> Tensor:
        """[quantity, measured cell], and then where float32 is unsure. A pass takes `most` samples."""
        if not grid.size:
            return self._y.new_zeros(len(grid.quantities) + 1, 0, dtype=torch.int32)
        if len(missing := np.unique(grid.samples_used[~self._known[grid.samples_used]])):
            self._learn(missing, most)
        assert self._found is not None
        device, count = self._x.device, len(self.mixture.updates)
        found = self._found[send(grid.samples, device)].T
        mix = send(grid.mix, device).to(found.dtype)
        if self._gaps is not None and (mix @ self._gaps).abs().nan_to_num().max() > GAP:
            raise Disagreement
        cells = read_rates(mix @ found[:count], found[count:], grid).flatten(1)
        return cells if isinstance(grid.places, slice) else cells[:, send(grid.places, device)]

    def _learn(self, samples: Ints, most: int) -> None:
        chosen = send(samples, self._x.device)
        if self._fast is None:
            found = self._run(self._plain, by_sample, list(chosen.split(1)))
        else:
            runs = [part for run in runs_of(self._fast, self._x[chosen]) for part in chosen[run].split(most)]
            chosen, found = torch.cat(runs), self._run(self._fast, by_layer, runs)
            if self._gaps is None:
                some, count = (
                    slice(None, None, -(-len(chosen) // _CHECKED_SAMPLES)),
                    len(self.mixture.updates),
                )
                expected = self._run(self._plain, by_sample, list(chosen[some].split(1)))
                self._gaps = (found[some] - expected)[:, :count].T.to(found.dtype)
        if self._found is None:
            self._found = found.new_zeros(len(self._y), found.shape[1])
        self._found[chosen], self._known[samples] = found, True

    def _run(self, module: nn.Module, way: _Way, runs: list[Tensor]) -> Tensor:
        module.load_state_dict(state_dict(self.mixture.base, self._x.device), strict=False)
        dtype, found = next(module.parameters()).dtype, []
        directions = {name: along.to(dtype) for name, along in self._directions.items()}
        for run in runs:
            slope = partial(slope_of, self._task, self._y[run], self.mixture)
            with torch.enable_grad():
                outputs, rates = way(module, self._x[run].to(dtype), slope, directions)
            found.append(
                torch.cat([rates, summarise_base(self._task, outputs, slope(outputs), self.mixture)])
            )
        return torch.cat(found, 1).T
