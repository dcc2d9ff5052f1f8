"""Any model as a function from `Samples.x` to [sample, output]: all that training and scoring know."""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from fl_core.inputs import Images, Named, Tokens
from fl_core.preprocessing import DataSpec
from fl_core.samples import TARGET_UNIT, Samples
from fl_core.scales import Scale

_SHARED = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
#: Texts go through a model in order of length, about so many tokens at a time.
_TOKENS_AT_ONCE = {"cpu": 256, "cuda": 2**14}


class Adapter(nn.Module):
    """It shares the model's layers and does not contain the model, so every tensor keeps its name."""

    _adapted: nn.Module

    def __init__(self, module: nn.Module, spec: DataSpec) -> None:
        super().__init__()
        vars(self).update({name: vars(module)[name] for name in _SHARED}, _adapted=module, _data_spec=spec)
        self.training = module.training

    def forward(self, x: Tensor) -> Tensor:
        spec = vars(self)["_data_spec"]
        outputs = self._by_length(x) if _is_cut(spec) else self.raw(x)
        return _flattened(outputs, spec.kind, spec.outputs)

    def raw(self, x: Tensor) -> Tensor:
        """The model's main output, in its own shape."""
        given = inputs_of(vars(self)["_data_spec"], x)
        return _main(self._adapted(**given) if isinstance(given, dict) else self._adapted(given))

    def _by_length(self, x: Tensor) -> Tensor:
        """Padding costs as much as a word, and most texts are much shorter than the longest."""
        runs = _of_like_length(x)
        outputs = torch.cat([self.raw(x[rows, :longest]) for rows, longest in runs])
        return outputs[torch.cat([rows for rows, _ in runs]).argsort()]

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self._adapted.train(mode)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._adapted.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._adapted.load_state_dict(*args, **kwargs)


def own_module(module: nn.Module) -> nn.Module:
    """The model as its author wrote it."""
    return module._adapted if isinstance(module, Adapter) else module


def runs_of(module: nn.Module, x: Tensor) -> list[Tensor]:
    """The rows of `x`, in runs that each go through the model in one call, and in their own order."""
    if isinstance(module, Adapter) and _is_cut(vars(module)["_data_spec"]):
        return [rows for rows, _ in _of_like_length(x)]
    return [torch.arange(len(x), device=x.device)]


def _is_cut(spec: DataSpec) -> bool:
    return isinstance(spec.inputs, Tokens) and spec.kind != "language-model"


def _of_like_length(x: Tensor) -> list[tuple[Tensor, int]]:
    """Runs of rows, each with the length of its longest text."""
    lengths, order = (x >= 0).sum(1).clamp(min=1).sort(descending=True, stable=True)
    longest, at, runs = lengths.tolist(), 0, []
    while at < len(x):
        rows = order[at : at + max(_TOKENS_AT_ONCE[x.device.type] // longest[at], 1)]
        runs.append((rows, longest[at]))
        at += len(rows)
    return runs


def inputs_of(spec: DataSpec, x: Tensor) -> Tensor | dict[str, Tensor]:
    """What the model itself is called with: one tensor, or several by name."""
    inputs = spec.inputs
    if isinstance(inputs, Tokens):
        padding = spec.pretrained.padding if spec.pretrained else 0
        return {"input_ids": x.masked_fill(x < 0, padding).long(), "attention_mask": (x >= 0).long()}
    if isinstance(inputs, Named):
        named, at = {}, 0
        for name, part in inputs.parts.items():
            values = x[:, at : (at := at + math.prod(part.shape))].reshape((-1, *part.shape))
            named[name] = values.long() if part.integers else values
        return named
    if isinstance(inputs, Images) and spec.pretrained and (pixels := spec.pretrained.pixels):
        (mean, spread), (new_mean, new_spread) = _moments(inputs.scales, x), _moments(pixels.scales, x)
        x = (x * spread + mean - new_mean) / new_spread
        return functional.interpolate(x, (pixels.side,) * 2, mode="bilinear") if pixels.side else x
    return x.long() if spec.integer_inputs else x


def as_tensors(spec: DataSpec, samples: Samples) -> tuple[Any, Tensor]:
    """For someone's own loop: the model's own inputs, and labels as PyTorch's losses take them."""
    y = torch.tensor(samples.y)
    units = {"regression": TARGET_UNIT, "custom": TARGET_UNIT, "multi-label": 1}
    return inputs_of(spec, torch.tensor(samples.x)), y / units[spec.kind] if spec.kind in units else y


def _moments(scales: tuple[Scale, ...], like: Tensor) -> tuple[Tensor, Tensor]:
    both = like.new_tensor([[float(each.mean) for each in scales], [float(each.spread) for each in scales]])
    return both[0, :, None, None], both[1, :, None, None]


def _main(outputs: Any) -> Tensor:
    """Of several outputs, the one named `logits` or `out`, or else the first."""
    while isinstance(outputs, Mapping | tuple | list):
        named = outputs._asdict() if hasattr(outputs, "_asdict") else outputs
        if isinstance(named, Mapping):
            outputs = named[next((name for name in ("logits", "out") if name in named), next(iter(named)))]
        else:
            outputs = outputs[0]
    main: Tensor = outputs
    return main


def shapes_of(spec: DataSpec) -> list[tuple[int, ...]]:
    """The shapes that the model's main output may have for one sample. The first is the usual one."""
    if spec.kind == "language-model":
        return [(spec.positions, spec.outputs)]
    single = spec.outputs == 1 or (spec.outputs == 2 and spec.kind in ("classification", "segmentation"))
    image = spec.label_shape if spec.kind == "segmentation" else ()
    return [(spec.outputs, *image), *([(1, *image), image] if single else [])]


def _flattened(outputs: Tensor, kind: str, width: int) -> Tensor:
    """One logit z for two classes stands for the logits 0 and z."""
    if outputs.dim() == (3 if kind == "segmentation" else 1):
        outputs = outputs.unsqueeze(1)
    if kind == "segmentation":
        outputs = outputs.movedim(1, -1)
    if kind == "language-model":  # logits that are all far from zero would seem too large for float32
        outputs = outputs - outputs.mean(-1, keepdim=True)
    if width == 2 and outputs.shape[-1] == 1:
        outputs = functional.pad(outputs, (1, 0))
    return outputs.flatten(1)


fx.wrap("_flattened")
