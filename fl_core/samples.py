"""Labelled samples, and the file in which a validation set is stored."""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fl_core.exact import Ints
from fl_core.inputs import Tokens
from fl_core.preprocessing import DataSpec
from fl_core.tensorfile import Bytes, frame

#: A regression's standardised targets are whole multiples of 1/TARGET_UNIT, no larger than MAX_TARGET.
TARGET_UNIT = 2**16
MAX_TARGET = 2**20
#: The label of a pixel or a token that does not count. It is PyTorch's.
IGNORED = -100
#: Built-in datasets and running text are cut to this many validation samples, unless the user says otherwise.
USUAL_VALIDATION_SAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Samples:
    """Tokens are whole numbers in `x`. `y` holds classes, tokens, bits, or amounts in fixed point."""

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
        least = -1 if isinstance(spec.inputs, Tokens) else 0
        if spec.tokens and ((self.x % 1).any() or self.x.min() < least or self.x.max() >= spec.tokens):
            raise ValueError(f"its inputs must be tokens from 0 to {spec.tokens - 1}")
        if self.y.shape[1:] != spec.label_shape:
            raise ValueError(f"its labels must be of shape {spec.label_shape}")
        reach = MAX_TARGET * TARGET_UNIT
        lowest, highest = {
            "regression": (-reach, reach),
            "custom": (-reach, reach),
            "multi-label": (0, 1),
        }.get(spec.kind, (0, spec.outputs - 1))
        y = self.y[self.y != IGNORED] if spec.kind in ("segmentation", "language-model") else self.y
        if not y.size or y.min() < lowest or y.max() > highest:
            raise ValueError(f"its labels must be from {lowest} to {highest}")

    def digest(self) -> bytes:
        """Taken piece by piece, because the inputs may be larger than memory."""
        digest = hashlib.sha256(self.y.tobytes())
        for piece in np.array_split(self.x, self.x.size // 2**22 + 1):
            digest.update(piece.tobytes())
        return digest.digest()

    def encode(self) -> bytes:
        header, _ = file_frame(len(self), self.x.shape[1:], self.y.shape[1:])
        return header + self.y.astype("<i8").tobytes() + self.x.astype("<f4").tobytes()

    @classmethod
    def decode(
        cls, data: Bytes, count: int, shape: tuple[int, ...], label_shape: tuple[int, ...] = ()
    ) -> Self:
        header, size = file_frame(count, shape, label_shape)
        if len(data) != size or data[: len(header)] != header:
            raise ValueError(f"it does not hold {count} samples of shape {shape}")
        y = np.frombuffer(data, "<i8", count * math.prod(label_shape), len(header))
        x = np.frombuffer(data, "<f4", offset=len(header) + y.nbytes)
        return cls(x.reshape(count, *shape), y.reshape(count, *label_shape))


def file_frame(count: int, shape: tuple[int, ...], label_shape: tuple[int, ...] = ()) -> tuple[bytes, int]:
    return frame([("y", "I64", (count, *label_shape)), ("x", "F32", (count, *shape))])
