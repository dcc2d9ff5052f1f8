"""The built-in models, and models from a user's file."""

import difflib
import hashlib
import math
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fl_core import pretrained
from fl_core.adapter import Adapter
from fl_core.errors import InputError
from fl_core.inputs import MAX_SIDE, Images
from fl_core.networks import GruLanguageModel, LstmClassifier, UNet
from fl_core.preprocessing import DataSpec


def _mlp(shape: tuple[int, ...], outputs: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.Linear(128, outputs))


def _cnn(shape: tuple[int, ...], outputs: int) -> nn.Module:
    channels, height, width = _image("cnn", shape)
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * (height // 4) * (width // 4), 64), nn.ReLU(), nn.Linear(64, outputs)),
    )


def _unet(shape: tuple[int, ...], outputs: int) -> nn.Module:
    return UNet(_image("unet", shape)[0], outputs)


def _gru(tokens: int, outputs: int) -> nn.Module:
    if outputs != tokens:
        raise InputError("the model gru predicts the next word of running text; for labelled texts, use lstm")
    return GruLanguageModel(tokens)


def _torchvision(name: str, shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Never with torchvision's own weights, so nothing is downloaded."""
    from torchvision import models

    if name not in (names := models.list_models(models)):
        close = difflib.get_close_matches(name, [*MODELS, *TEXT_MODELS, *names], 1)
        raise InputError(
            f"unknown model {name!r}; {f'did you mean {close[0]}? Or ' if close else ''}choose from "
            f"{', '.join([*MODELS, *TEXT_MODELS])} and torchvision's classifiers, "
            "or give hf:NAME, timm:NAME or FILE.py:FACTORY"
        )
    channels, height, width = _image(name, shape)
    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options = {"image_size": height}
    elif name.startswith("maxvit"):
        options = {"input_size": (height, width)}
    try:
        model: nn.Module = models.get_model(name, weights=None, num_classes=outputs, **options)
    except (AssertionError, ValueError) as error:
        raise InputError(f"{name} cannot take images of {height} by {width}: {error}") from error
    if channels != 3:
        place, first = next((at, part) for at, part in model.named_modules() if isinstance(part, nn.Conv2d))
        geometry: Any = {name: getattr(first, name) for name in ("kernel_size", "stride", "padding")}
        model.set_submodule(
            place, nn.Conv2d(channels, first.out_channels, bias=first.bias is not None, **geometry)
        )
    return model


def _image(model: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 3 or min(shape[1:]) < 4 or max(shape[1:]) > MAX_SIDE:
        raise InputError(
            f"the model {model} needs images of 4 to {MAX_SIDE} pixels a side, as [channel, height, width], "
            f"and these samples have shape {shape}; use mlp"
        )
    return shape


MODELS: dict[str, Callable[[tuple[int, ...], int], nn.Module]] = {"mlp": _mlp, "cnn": _cnn, "unet": _unet}
#: These are made from the number of tokens, not from a sample's shape.
TEXT_MODELS: dict[str, Callable[[int, int], nn.Module]] = {"lstm": LstmClassifier, "gru": _gru}


def build_model(name: str, shape: tuple[int, ...], outputs: int, tokens: int = 0) -> nn.Module:
    if bool(tokens) != (name in TEXT_MODELS):
        raise InputError(
            f"the model {name} cannot read words; use lstm, gru or FILE.py:FACTORY"
            if tokens
            else f"the model {name} reads words, and this data has none"
        )
    if tokens:
        return TEXT_MODELS[name](tokens, outputs)
    return MODELS[name](shape, outputs) if name in MODELS else _torchvision(name, shape, outputs)


def name_or_file(reference: str) -> "str | ModelFile":
    if pretrained.is_named(reference):
        return reference
    return ModelFile.read(reference) if ":" in reference or reference.endswith(".py") else reference.lower()


def usual_model(spec: DataSpec) -> str:
    if spec.kind == "segmentation":
        return "unet"
    if spec.tokens:
        return "gru" if spec.kind in ("next-word", "language-model") else "lstm"
    return "cnn" if isinstance(spec.inputs, Images) and min(spec.inputs.shape[1:]) >= 4 else "mlp"


def make_module(model: "str | ModelFile", spec: DataSpec) -> nn.Module:
    """The model for this data, with new weights. It takes the float inputs that `Samples` hold."""
    if isinstance(model, ModelFile):
        return Adapter(model.build(), spec)
    if spec.pretrained:
        return Adapter(pretrained.library(spec.pretrained.library).build(spec), spec)
    module = build_model(model, spec.inputs.shape, spec.outputs, spec.tokens)
    if isinstance(module, GruLanguageModel):
        module.every_position = spec.kind == "language-model"
    return Adapter(module, spec) if spec.integer_inputs or spec.kind == "segmentation" else module


class Hollow(TorchFunctionMode):
    """A built-in model that is made in this context has parameters that take no memory, whatever its size.

    `torch.device("meta")` would not do: some of torchvision's models work out their widths with tensors.
    """

    def __torch_function__(
        self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return (kwargs or {}).get("tensor")
        return func(*args, **(kwargs or {}) | ({"device": "meta"} if func is torch.empty else {}))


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
            if not hasattr(module, self.factory):
                raise NameError(f"the file defines no {self.factory}")
            model = getattr(module, self.factory)()
        except Exception as error:
            raise InputError(f"{self.path}:{self.factory} failed: {type(error).__name__}: {error}") from error
        if not isinstance(model, nn.Module):
            raise InputError(f"{self.path}:{self.factory} returned {type(model).__name__}, not an nn.Module")
        if next(model.parameters(), None) is None:
            raise InputError(f"{self.path}:{self.factory} returned a model with no parameters")
        return model
