"""Labelled samples, and the file in which a validation set is stored."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fl_core.exact import Ints
from fl_core.preprocessing import DataSpec
from fl_core.tensorfile import Bytes, frame

#: A regression's standardised targets are whole multiples of 1/TARGET_UNIT, no larger than MAX_TARGET.
TARGET_UNIT = 2**16
MAX_TARGET = 2**20
#: Built-in datasets and running text are cut to this many validation samples, unless the user says otherwise.
USUAL_VALIDATION_SAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Samples:
    """Tokens are whole numbers in `x`. `y` holds classes, next tokens, or targets in fixed point."""

    x: NDArray[np.float32]
    y: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: Ints) -> "Samples":
        return Samples(self.x[indices], self.y[indices])

    def check(self, spec: DataSpec) -> None:
        """Raises ValueError if the spec's readers could not have given these samples."""
        if self.x.shape[1:] != spec.inputs.shape or not np.isfinite(self.x).all():
            raise ValueError(f"its inputs must be finite, and of shape {spec.inputs.shape}")
        if spec.tokens and ((self.x % 1).any() or self.x.min() < 0 or self.x.max() >= spec.tokens):
            raise ValueError(f"its inputs must be tokens from 0 to {spec.tokens - 1}")
        reach = MAX_TARGET * TARGET_UNIT
        lowest, highest = (-reach, reach) if spec.target else (0, spec.outputs - 1)
        if self.y.min() < lowest or self.y.max() > highest:
            raise ValueError(f"its labels must be from {lowest} to {highest}")

    def digest(self) -> bytes:
        """Taken piece by piece, because the inputs may be larger than memory."""
        digest = hashlib.sha256(self.y.tobytes())
        for piece in np.array_split(self.x, self.x.size // 2**22 + 1):
            digest.update(piece.tobytes())
        return digest.digest()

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
