"""A round's measurements as one blob: every answer of the meter, in the order asked.

The blob has no index. The questions follow from the rules and the earlier answers, so replaying the round
gives each cell its place.
"""

import math
from collections.abc import Sequence

import numpy as np

from contrib.meter import MAX_GAIN, MAX_MARGIN, MAX_RATIO, UNIT, Grid, Meter, Quantity, kind_of
from fl_core.aggregation import Mixture
from fl_core.exact import Ints
from fl_core.schema import MAX_NAMES
from fl_core.tensorfile import Bytes
from fl_core.weights import Weights
from ledger.chain.errors import Invalid

#: How each quantity is stored: dtype, the units in one stored step, and the lowest and highest stored values.
_STORAGE: dict[str, tuple[str, int, int, int]] = {
    "loss": ("<i4", 1, 0, 32 * UNIT),
    "judge": ("u1", UNIT, 0, 1),
    "confidence": ("<i4", 1, 0, UNIT),
    "margin": ("<i4", 1, -MAX_MARGIN * UNIT, MAX_MARGIN * UNIT),
    "predicted": ("<i4", 1, 0, MAX_NAMES),
    "dice": ("<i4", 1, 0, UNIT),
    "gain": ("<i4", 1, -MAX_GAIN * UNIT, MAX_GAIN * UNIT),
}


class Recorder:
    """A meter that passes questions on and keeps the answers."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.grids: dict[Grid, Ints] = {}
        self.layer_ratios: Ints = np.zeros(0, np.int64)

    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        answers = self._meter.cells(grids)
        self.grids.update(zip(grids, answers, strict=True))
        return answers

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        self.layer_ratios = self._meter.ratios(mixture, model)
        return self.layer_ratios

    @property
    def cell_count(self) -> int:
        return sum(grid.size for grid in self.grids)

    def encode(self) -> bytes:
        parts = [
            (values // _STORAGE[kind_of(quantity)][1]).astype(_STORAGE[kind_of(quantity)][0]).tobytes()
            for grid, cells in self.grids.items()
            for quantity, values in zip(grid.quantities, grid.measured(cells), strict=True)
        ]
        return b"".join([*parts, self.layer_ratios.astype("<i4").tobytes()])


class Playback:
    """A meter that answers from a recorded blob."""

    def __init__(self, data: Bytes) -> None:
        self._data, self._at = data, 0

    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        return [
            grid.laid_out(np.stack([self._quantity(name, grid) for name in grid.quantities]))
            for grid in grids
        ]

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        shape = len(mixture.updates), len(model.layout.layers)
        return self._take(shape, "<i4", -MAX_RATIO * UNIT, MAX_RATIO * UNIT)

    def _quantity(self, quantity: Quantity, grid: Grid) -> Ints:
        dtype, step, lowest, highest = _STORAGE[kind_of(quantity)]
        return self._take((grid.size,), dtype, lowest, highest) * step

    def _take(self, shape: tuple[int, ...], dtype: str, lowest: int, highest: int) -> Ints:
        start = self._at
        self._at += math.prod(shape) * np.dtype(dtype).itemsize
        if self._at <= len(self._data):
            values = np.frombuffer(self._data[start : self._at], dtype).astype(np.int32).reshape(shape)
            if lowest <= values.min(initial=0) and values.max(initial=0) <= highest:
                return values
        raise Invalid(
            "cells", "the recorded measurements do not fit the cells that the seed and rules select"
        )
