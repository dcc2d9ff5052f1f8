"""A model's weights as one flat file, usually memory-mapped."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fl_core.schema import Record
from fl_core.tensorfile import Bytes, frame

MAX_VALUES = 2**30
Kind = Literal["integer", "parameter", "buffer", "variance"]
Shape = Annotated[tuple[Annotated[int, Field(ge=0, le=MAX_VALUES)], ...], Field(max_length=8, fail_fast=True)]


class TensorSpec(Record):
    name: str = Field(max_length=256)
    kind: Kind
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout:
    """Where each tensor lies. Tensors are grouped by kind, so that each kind is one run of values."""

    def __init__(self, tensors: Iterable[TensorSpec]) -> None:
        self.tensors = tuple(sorted(tensors, key=lambda tensor: get_args(Kind).index(tensor.kind)))
        self.header, self.file_size = frame(
            (tensor.name, "I64" if tensor.kind == "integer" else "F32", tensor.shape)
            for tensor in self.tensors
        )
        #: Each tensor's place in `Weights.integers` or `Weights.floats`.
        self.spans: dict[str, slice] = {}
        sizes = dict.fromkeys(get_args(Kind), 0)
        for tensor in self.tensors:
            start = sizes["integer"] if tensor.kind == "integer" else sum(sizes.values()) - sizes["integer"]
            self.spans[tensor.name] = slice(start, start + tensor.size)
            sizes[tensor.kind] += tensor.size
        self.integer_count = sizes["integer"]
        self.float_count = sum(sizes.values()) - sizes["integer"]
        self.parameters = slice(0, sizes["parameter"])
        self.buffers = slice(sizes["parameter"], self.float_count)
        self.variances = slice(self.float_count - sizes["variance"], self.float_count)
        #: The trainable tensors, which FedCM calls layers.
        self.layers = [self.spans[tensor.name] for tensor in self.tensors if tensor.kind == "parameter"]

    def fits(self, data: Bytes) -> bool:
        return len(data) == self.file_size and data[: len(self.header)] == self.header


@dataclass(frozen=True, eq=False)
class Weights:
    """A view of bytes that `layout.fits`."""

    layout: Layout
    data: Bytes

    @classmethod
    def of(cls, layout: Layout, integers: NDArray[np.int64], floats: NDArray[np.float32]) -> Self:
        parts = (np.ascontiguousarray(integers, "<i8"), np.ascontiguousarray(floats, "<f4"))
        return cls(layout, b"".join([layout.header, *(part.data for part in parts)]))

    @property
    def integers(self) -> NDArray[np.int64]:
        return np.frombuffer(self.data, "<i8", self.layout.integer_count, len(self.layout.header))

    @property
    def floats(self) -> NDArray[np.float32]:
        offset = len(self.layout.header) + 8 * self.layout.integer_count
        return np.frombuffer(self.data, "<f4", self.layout.float_count, offset)
