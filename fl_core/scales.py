"""Standardising values by a mean and a spread that the validation data gives."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fl_core.exact import Floats
from fl_core.schema import MAX_NAMES, Real, Record

MAX_NUMBER = 1e30


class Scale(Record):
    """A value is read as (value − mean) / spread."""

    mean: Real
    spread: Real

    @model_validator(mode="after")
    def _spread_is_positive(self) -> Self:
        if float(self.spread) <= 0:
            raise ValueError("the spread must be positive")
        return self

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        """Both are rounded to the spread's third digit, so that no one value can be worked out from them."""
        mean, spread = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
        if spread <= max(abs(mean) * 1e-12, 1 / MAX_NUMBER):
            spread = max(abs(mean), 1)
        places = 2 - math.floor(math.log10(spread))
        return cls(mean=f"{round(mean, places) + 0:.15g}", spread=f"{spread:.3g}")

    def apply(self, values: Floats) -> Floats:
        return (values - float(self.mean)) / float(self.spread)

    def undo(self, values: Floats) -> Floats:
        return values * float(self.spread) + float(self.mean)


def standardise(x: NDArray[Any], scales: tuple[Scale, ...]) -> NDArray[np.float32]:
    """By no scale, by one for all values, or by one for each entry of a sample's first axis."""
    if not scales:
        return x.astype(np.float32)
    pairs = np.array([(float(scale.mean), float(scale.spread)) for scale in scales])
    mean, spread = pairs.T.reshape(2, -1, *[1] * (x.ndim - 2))
    result = np.empty(x.shape, np.float32)
    rows = max(2**20 // math.prod(x.shape[1:]), 1)
    for start in range(0, len(x), rows):
        result[start : start + rows] = (x[start : start + rows] - mean) / spread
    return result


def scales_of(x: NDArray[Any]) -> tuple[Scale, ...]:
    """One for each feature of a row or each channel of an image; otherwise one for everything."""
    apart = x.ndim in (2, 4) and x.shape[1] <= MAX_NAMES
    return tuple(Scale.of(part) for part in (x.swapaxes(0, 1) if apart else [x]))
