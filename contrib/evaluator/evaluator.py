"""The meter that measures.

A cell's true value is the one that float64 gives. Cells are measured in float32, and again in float64 where
float32 cannot be trusted: a near-tie of the judge, large or non-finite outputs, or an ill-conditioned model.

A few coalitions of every mixture are checked against the plain module. If they disagree, the cells are
measured again in float64, and if they still do, by the plain module itself.
"""

import copy
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from contrib.evaluator.batching import batches, row_runs
from contrib.evaluator.checking import LARGE, UNBOUNDED, CheckedCoalitions, Disagreement
from contrib.evaluator.coalitions import Coalitions
from contrib.evaluator.first_order import FirstOrder
from contrib.evaluator.limits import Limits, limits_of
from contrib.evaluator.plain import PlainCoalitions
from contrib.evaluator.program import Program, plain_program
from contrib.evaluator.ratios import layer_ratios
from contrib.evaluator.readings import read_models, read_probes
from contrib.evaluator.rewriting import rewritten_program
from contrib.merit.novelty import Centred
from contrib.meter import TOLERANCE, Grid, Probes
from fl_core.aggregation import Mixture
from fl_core.devices import too_small, true_float32
from fl_core.exact import Bools, Floats, Ints
from fl_core.modules import capture, layout_of, send, upload
from fl_core.samples import Samples
from fl_core.tasks import Task
from fl_core.weights import Weights

_Loaded = CheckedCoalitions | PlainCoalitions

_SENTINELS = 16
#: The samples in one backward pass, which holds every layer's outputs.
_BACKWARDS = {"cpu": 32, "cuda": 256}
#: By then a batch is one sample on any card.
_MOST_HALVINGS = 20


class Evaluator:
    def __init__(
        self,
        module: nn.Module,
        task: Task,
        validation: Samples,
        device: torch.device,
    ) -> None:
        self._module, self._task, self._device = module, task, device
        try:
            self._x, self._y = upload(validation.x, device), upload(validation.y, device)
        except torch.OutOfMemoryError as error:
            raise too_small(device, "hold the validation set") from error
        self._programs: dict[torch.dtype, Program] = {}
        self._modules: dict[torch.dtype, nn.Module] = {}
        self._derived: dict[torch.dtype, FirstOrder] = {}
        self._loaded: dict[torch.dtype, _Loaded] = {}
        #: Those of the loaded mixtures, once they are worked out.
        self._known_shifts: dict[torch.dtype, Tensor] = {}
        self._bases = WeakKeyDictionary[_Loaded, tuple[Ints, Tensor]]()
        self._dtype, self._halvings, self._plain_only = torch.float32, 0, False

    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        results = []
        for grid in grids:
            if not grid.mixture.updates:
                self._choose_precision(grid.mixture)
        dtype = self._dtype
        for grid, readings in zip(grids, self._read(grids, dtype), strict=True):
            cells = grid.laid_out(readings[:-1])
            if dtype == torch.float32 and readings[-1].any():
                unsure = grid.laid_out(readings[-1:].astype(bool))[0]
                cells[:, unsure] = self.precisely(grid, unsure)
            results.append(cells)
        return results

    @property
    def is_rewritten(self) -> bool:
        """Whether the model runs on the fast path. It is known once something has been measured."""
        return not self._plain_only and all(program.rewritten for program in self._programs.values())

    def precisely(self, grid: Grid, wanted: Bools) -> Ints:
        """[quantity, cell] in float64, for the cells that a [coalition, sample] mask picks."""
        return self._read([replace(grid, wanted=wanted)], torch.float64)[0][:-1]

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        return self._within_memory(lambda: layer_ratios(mixture, model, self._device))

    def _choose_precision(self, model: Mixture) -> None:
        """Try a whole model in both precisions. If they differ, keep to float64 until the next one."""
        self._dtype, samples = torch.float32, np.arange(min(_SENTINELS, len(self._y)))
        sentinel = [Grid(model, np.zeros((1, 0)), samples, ("loss",))]
        (rough, unsure), (fine, _) = (
            self._read(sentinel, dtype)[0] for dtype in (torch.float32, torch.float64)
        )
        if np.abs(rough - fine)[unsure == 0].max(initial=0) > TOLERANCE["loss"] // 16:
            self._dtype = torch.float64
        else:
            self._loaded.pop(torch.float64, None)

    def _read(self, grids: Sequence[Grid], dtype: torch.dtype) -> list[Ints]:
        """Each grid's [quantity, cell], and then whether float32 is unsure."""
        dtype = torch.float64 if self._plain_only else dtype
        try:
            return self._within_memory(lambda: self._measure(grids, dtype))
        except Disagreement:
            self._unload()
        if dtype == torch.float64:
            self._plain_only = True
            warnings.warn(
                "the fast evaluator disagrees with this model; going on with the slower plain module",
                RuntimeWarning,
                stacklevel=1,
            )
        self._dtype = torch.float64
        return self._read(grids, torch.float64)

    def _within_memory[Result](self, work: Callable[[], Result]) -> Result:
        """Each time that the card is full, start again with half as much at once."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                self._unload()
                self._halvings += 1
                if self._halvings > _MOST_HALVINGS:
                    self._halvings = 0
                    raise too_small(self._device, "score this model") from error

    def rest(self) -> None:
        """Give up the memory that a round's cells took, so that training can use it."""
        self._unload()
        self._modules.clear()

    def _unload(self) -> None:
        self._loaded.clear()
        self._known_shifts.clear()
        self._derived.clear()

    def _limits(self, dtype: torch.dtype) -> Limits:
        return limits_of(self._device, dtype, self._halvings)

    def _measure(self, grids: Sequence[Grid], dtype: torch.dtype) -> list[Ints]:
        limits = self._limits(dtype)
        most, held = limits.outputs // self._task.outputs, max(limits.shared // 8 // self._task.outputs, 1)
        queued: list[Tensor] = []
        with torch.inference_mode(), true_float32():
            for mixture, alike in itertools.groupby(grids, lambda grid: grid.mixture):
                if isinstance(mixture, Probes) and mixture.first_order:
                    rows = max(min(most, _BACKWARDS[self._device.type] >> self._halvings), 1)
                    with torch.inference_mode(False), torch.no_grad():
                        queued += [self._derive(mixture, dtype).read(grid, rows) for grid in alike]
                    continue
                coalitions, own = self._load(mixture, dtype), list(alike)
                coalitions.expect(np.concatenate([grid.samples_used for grid in own]))
                if len(self._y) > held:
                    queued += self._in_parts(coalitions, own, most, held)
                else:
                    for batch in batches(own, most):
                        queued += self._queue(coalitions, batch, most)
            return [readings.cpu().numpy() for readings in queued]  # only this and the checks wait for a card

    def _in_parts(self, coalitions: _Loaded, grids: Sequence[Grid], most: int, held: int) -> list[Tensor]:
        """Where the outputs of all the samples are too many to hold, as a language model's are."""
        cells = [np.zeros((len(grid.quantities) + 1, *grid.shape[1:]), np.int32) for grid in grids]
        used = np.unique(np.concatenate([grid.samples_used for grid in grids]))
        for start in range(0, len(used), held):
            for grid, own in zip(grids, cells, strict=True):
                if (columns := np.isin(grid.samples, used[start : start + held])).any():
                    part = grid.part(slice(None), columns)
                    own[..., columns] = part.laid_out(self._queue(coalitions, [part], most)[0].cpu().numpy())
            self._bases.pop(coalitions, None)
        return [torch.from_numpy(grid.measured(own)) for grid, own in zip(grids, cells, strict=True)]

    def _queue(self, coalitions: _Loaded, batch: Sequence[Grid], most: int) -> list[Tensor]:
        grid = batch[0]
        if len(batch) > 1:
            samples = np.stack(
                [np.resize(each.samples, max(len(each.samples) for each in batch)) for each in batch]
            )
            found = self._whole(coalitions, np.stack([each.mix for each in batch]), samples, grid)
            return [found[:, :, at, : len(each.samples)].flatten(1) for at, each in enumerate(batch)]
        readings = [torch.zeros(len(grid.quantities) + 1, 0, dtype=torch.int32, device=self._device)]
        for rows in row_runs(grid, most):
            if grid.wanted is None:
                readings.append(
                    self._whole(coalitions, grid.mix[None, rows], grid.samples[None], grid).flatten(1)
                )
            else:
                readings.append(self._scattered(coalitions, grid.mix[rows], grid.wanted[rows], grid))
        return [torch.cat(readings, 1)]

    def _whole(self, coalitions: _Loaded, mix: Floats, samples: Ints, grid: Grid) -> Tensor:
        """[quantity, coalition, shard, sample]."""
        if isinstance(grid.mixture, Probes) and not mix.any():
            base = self._base_outputs(coalitions, samples.ravel())
            outputs = base.view(len(samples), 1, samples.shape[1], -1).expand(-1, mix.shape[1], -1, -1)
        else:
            outputs = coalitions.outputs(mix, samples)
        if isinstance(grid.mixture, Centred):
            outputs -= self._centring(grid.mixture, mix, outputs.dtype)[:, :, None]
        readings = self._assess(coalitions, outputs.transpose(0, 1).flatten(1, 2), samples.ravel(), grid)
        return readings.view(-1, mix.shape[1], *samples.shape)

    def _scattered(self, coalitions: _Loaded, mix: Floats, wanted: Bools, grid: Grid) -> Tensor:
        rows, columns = np.divmod(np.flatnonzero(wanted), wanted.shape[1])
        outputs = coalitions.scattered(mix, np.bincount(rows), grid.samples[columns])
        if isinstance(grid.mixture, Centred):
            outputs -= self._centring(grid.mixture, mix, outputs.dtype)[send(rows, self._device)]
        return self._assess(coalitions, outputs[None], grid.samples[columns], grid).flatten(1)

    def _centring(self, parts: Centred, mix: Floats, dtype: torch.dtype) -> Tensor:
        return send(mix, self._device).to(dtype) @ self._shifts(parts, dtype)

    def _shifts(self, parts: Centred, dtype: torch.dtype) -> Tensor:
        """[update, output]: how far each update alone moves the mean output on the anchors."""
        coalitions, count = self._load(parts, dtype), len(parts.updates)
        if dtype not in self._known_shifts:
            outputs = coalitions.outputs(np.eye(count + 1, count, k=-1)[None], parts.anchors[None])[0]
            reach = outputs.abs().amax(-1, keepdim=True)
            if dtype == torch.float32 and not reach.max() <= LARGE:
                shifts = self._shifts(parts, torch.float64).to(dtype)
            else:
                sound = reach <= UNBOUNDED
                shifts = torch.where(sound[1:] & sound[0], outputs[1:] - outputs[0], 0).mean(1)
            self._known_shifts[dtype] = shifts
        return self._known_shifts[dtype]

    def _assess(self, coalitions: _Loaded, outputs: Tensor, samples: Ints, grid: Grid) -> Tensor:
        if isinstance(grid.mixture, Probes):
            base, targets = self._base_outputs(coalitions, samples), self._y[send(samples, self._device)]
            return read_probes(self._task, outputs, base, targets, grid)
        return read_models(self._task, outputs, self._y, samples, grid)

    def _base_outputs(self, coalitions: _Loaded, samples: Ints) -> Tensor:
        """[sample, output]. Each sample goes through a mixture's base once."""
        places, outputs = self._bases.get(coalitions, (np.full(len(self._y), -1), None))
        if len(missing := np.unique(samples[places[samples] < 0])):
            found = coalitions.outputs(np.zeros((1, 1, len(coalitions.mixture.updates))), missing[None])[0, 0]
            places[missing] = places.max() + 1 + np.arange(len(missing))
            outputs = found if outputs is None else torch.cat([outputs, found])
            self._bases[coalitions] = places, outputs
        assert outputs is not None
        return outputs[send(places[samples], self._device)]

    def _load(self, mixture: Mixture, dtype: torch.dtype) -> _Loaded:
        if dtype not in self._loaded or self._loaded[dtype].mixture is not mixture:
            self._loaded.pop(dtype, None)
            self._known_shifts.pop(dtype, None)
            plain = PlainCoalitions(
                self._copy(torch.float64), mixture, self._x, max(256 >> self._halvings, 1)
            )
            self._loaded[dtype] = (
                plain if self._plain_only else CheckedCoalitions(self._fast(mixture, dtype), plain)
            )
        return self._loaded[dtype]

    def _derive(self, probes: Probes, dtype: torch.dtype) -> FirstOrder:
        if dtype not in self._derived or self._derived[dtype].mixture is not probes:
            self._derived.pop(dtype, None)
            fast, plain = None if self._plain_only else self._copy(dtype), self._copy(torch.float64)
            self._derived[dtype] = FirstOrder(fast, plain, probes, self._task, self._x, self._y)
        return self._derived[dtype]

    def _copy(self, dtype: torch.dtype) -> nn.Module:
        """Of the module, for whoever loads weights into it."""
        if dtype not in self._modules:
            with torch.inference_mode(False):
                self._modules[dtype] = (
                    copy.deepcopy(self._module).to(self._device, dtype, non_blocking=True).eval()
                )
        return self._modules[dtype]

    def _fast(self, mixture: Mixture, dtype: torch.dtype) -> Coalitions:
        if dtype not in self._programs:
            self._programs[dtype] = self._compile(self._x[:2].to(dtype))
        return Coalitions(self._programs[dtype], mixture, self._x, self._limits(dtype))

    def _compile(self, probe: Tensor) -> Program:
        """The rewritten program if it agrees with the module, one coalition at a time and several at once."""
        layout = layout_of(self._module)
        plain = plain_program(self._module, layout, probe)
        with _attempt(Exception):  # tracing runs the model's own code, which may raise anything
            fast, weights = (
                rewritten_program(self._module, layout, probe),
                capture(self._module.state_dict(), layout),
            )
            mixture = Mixture(weights, [weights], np.ones((1, 2)))

            def outputs(program: Program) -> Tensor:
                return Coalitions(program, mixture, probe, self._limits(probe.dtype)).outputs(
                    np.ones((1, 2, 1)), np.arange(len(probe))[None]
                )

            expected = outputs(plain)
            for program in (fast, replace(fast, vectorisable=False)):
                with _attempt(RuntimeError):  # an operator that vmap lacks
                    if torch.allclose(outputs(program), expected, rtol=1e-3, atol=1e-4):
                        return program
        return plain


@contextmanager
def _attempt(failure: type[Exception]) -> Iterator[None]:
    """Like `suppress`, but a full card says nothing about the model."""
    try:
        yield
    except failure as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
