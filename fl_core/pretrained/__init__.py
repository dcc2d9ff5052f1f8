"""Models from a hub or a folder. A ledger keeps what it takes to build one again, and no code."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from fl_core.errors import InputError
from fl_core.inputs import Tokens
from fl_core.preprocessing import DataSpec, Pretrained
from fl_core.weights import MAX_VALUES

if TYPE_CHECKING:
    from torch import nn

_MODULES = {"hf": "hugging_face", "timm": "image_models"}
_MOST_LAYERS = 10_000


class Source(Protocol):
    """A model where it was published."""

    def describe(self, spec: DataSpec, lora: int) -> Pretrained: ...

    def tokens(self, column: str | None) -> Tokens:
        """With the longest length that the model takes."""

    def load(self, spec: DataSpec) -> "nn.Module":
        """With the published weights, and a new head for the task."""


class Library(Protocol):
    def Published(self, name: str) -> Source: ...

    def build(self, spec: DataSpec) -> "nn.Module":
        """From a spec that is not trusted, with new weights."""

    def export(self, module: "nn.Module", spec: DataSpec, folder: Path) -> None:
        """As the library itself saves a model."""


def is_named(reference: str | None) -> bool:
    return str(reference).partition(":")[0].lower() in _MODULES and ":" in str(reference)


def library(name: str) -> Library:
    try:
        return cast(Library, import_module(f"{__name__}.{_MODULES[name]}"))
    except ImportError as error:
        raise InputError(
            f"a pretrained model needs {error.name}; install fl-ledger with the extra `transformers`"
        ) from error


def source(reference: str) -> Source:
    prefix, _, name = reference.partition(":")
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise InputError(f"there is no folder {name}")
    return library(prefix.lower()).Published(name)


@contextmanager
def hollow() -> Iterator[None]:
    """A model that is built in this context takes no memory, and little time, whatever its configuration."""
    import torch
    from torch.nn.modules import module as modules

    layers = values = 0

    def count(_owner: "nn.Module", _name: str, part: object) -> None:
        nonlocal layers, values
        layers, values = layers + 1, values + (part.numel() if isinstance(part, torch.Tensor) else 0)
        if layers > _MOST_LAYERS or values > MAX_VALUES // 4:
            raise InputError(f"the model has over {_MOST_LAYERS} layers, or buffers of over a gigabyte")

    with (
        modules.register_module_module_registration_hook(count),
        modules.register_module_buffer_registration_hook(count),
        torch.device("meta"),
    ):
        yield
