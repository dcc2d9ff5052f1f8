"""Labelled samples, and the file in which a validation set is stored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fl_core.exact import Ints
from fl_core.tensorfile import Bytes, frame


@dataclass(frozen=True, eq=False)
class Samples:
    x: NDArray[np.float32]
    y: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: Ints) -> "Samples":
        return Samples(self.x[indices], self.y[indices])

    def encode(self) -> bytes:
        header, _ = file_frame(len(self), self.x.shape[1:])
        return header + self.y.astype("<i8").tobytes() + self.x.astype("<f4").tobytes()

    @classmethod
    def decode(cls, data: Bytes, count: int, shape: tuple[int, ...]) -> Self:
        header, size = file_frame(count, shape)
        if len(data) != size or data[: len(header)] != header:
            raise ValueError(f"it does not hold {count} samples of shape {shape}")
        y = np.frombuffer(data, "<i8", count, len(header))
        return cls(np.frombuffer(data, "<f4", offset=len(header) + y.nbytes).reshape(count, *shape), y)


def file_frame(count: int, shape: tuple[int, ...]) -> tuple[bytes, int]:
    return frame([("y", "I64", (count,)), ("x", "F32", (count, *shape))])
