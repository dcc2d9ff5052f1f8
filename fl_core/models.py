"""The built-in models, and models from a user's file."""

import hashlib
import math
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import nn

from fl_core.errors import InputError


def _mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.Linear(128, classes))


def _cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    channels, height, width = _image("cnn", shape)
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * (height // 4) * (width // 4), 64), nn.ReLU(), nn.Linear(64, classes)),
    )


def _resnet18(shape: tuple[int, ...], classes: int) -> nn.Module:
    from torchvision.models import resnet18

    channels = _image("resnet18", shape)[0]
    model: nn.Module = resnet18(num_classes=classes)
    if channels != 3:
        model.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return model


def _image(model: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 3 or min(shape[1:]) < 4:
        raise InputError(f"the model {model} needs images, and these samples have shape {shape}; use mlp")
    return shape


MODELS: dict[str, Callable[[tuple[int, ...], int], nn.Module]] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "resnet18": _resnet18,
}


def build_model(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(MODELS)}, or give FILE.py:FACTORY")
    return MODELS[name](shape, classes)


@dataclass(frozen=True)
class ModelFile:
    """`FILE.py:FACTORY`. The file is read once, so the code that runs is the code that was hashed."""

    path: Path
    factory: str
    code: bytes

    @classmethod
    def read(cls, reference: str) -> Self:
        path, _, factory = reference.rpartition(":")
        if not path or not factory.isidentifier():
            raise InputError(f"{reference!r} is not of the form FILE.py:FACTORY")
        try:
            return cls(Path(path), factory, Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the model file {path}: {error.strerror}") from error

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.code).digest()

    def build(self) -> nn.Module:
        module = types.ModuleType(f"model_{self.digest.hex()[:16]}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        try:
            exec(compile(self.code, self.path, "exec"), module.__dict__)
            model = getattr(module, self.factory)()
        except Exception as error:
            raise InputError(f"{self.path}:{self.factory} failed: {type(error).__name__}: {error}") from error
        if not isinstance(model, nn.Module):
            raise InputError(f"{self.path}:{self.factory} returned {type(model).__name__}, not an nn.Module")
        return model
