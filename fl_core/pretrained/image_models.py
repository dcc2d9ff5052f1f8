"""The image classifiers of the timm library."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from fl_core.errors import InputError, failing_as
from fl_core.inputs import MAX_SIDE, Images, Tokens
from fl_core.preprocessing import DataSpec, Pixels, Pretrained
from fl_core.pretrained import hollow
from fl_core.pretrained.lora import merged, with_lora


class Published:
    def __init__(self, name: str) -> None:
        self._name, self._trouble = name.removeprefix("timm/"), f"cannot load timm:{name}"
        folder = Path(name).is_dir()
        self._origin = Path(name).name if folder else self._name
        self._reference = (
            f"local-dir:{name}" if folder else f"hf-hub:{name}" if "/" in self._name else self._name
        )

    def describe(self, spec: DataSpec, lora: int) -> Pretrained:
        with failing_as(self._trouble), hollow():
            about: Any = timm.create_model(self._reference).pretrained_cfg
        side = min(about["input_size"][1], MAX_SIDE) if about.get("fixed_input_size") else None
        return Pretrained(
            library="timm",
            origin=self._origin,
            architecture=about["architecture"],
            configuration="{}",
            pixels=Pixels.of(about["mean"], about["std"], side),
            lora=lora,
        )

    def tokens(self, column: str | None) -> Tokens:
        raise InputError(f"timm:{self._name} reads images, and this data is text")

    def load(self, spec: DataSpec) -> nn.Module:
        with failing_as(self._trouble):
            return _adapted(
                timm.create_model(self._reference, pretrained=True, num_classes=spec.outputs), spec
            )


def build(spec: DataSpec) -> nn.Module:
    """An architecture's name has no colon, so it cannot name anything to download."""
    assert spec.pretrained
    with failing_as("the model's architecture is unusable"):
        return _adapted(timm.create_model(spec.pretrained.architecture, num_classes=spec.outputs), spec)


def export(module: nn.Module, spec: DataSpec, folder: Path) -> None:
    """The folder loads in timm as `local-dir:`, and in transformers."""
    model, inputs = merged(module, folder / "adapter"), spec.inputs
    assert spec.pretrained
    assert isinstance(inputs, Images)
    if pixels := spec.pretrained.pixels:
        size = 3, pixels.side or inputs.height, pixels.side or inputs.width
        model.pretrained_cfg = model.pretrained_cfg | dict(zip(("mean", "std"), pixels.moments, strict=True))
        model.pretrained_cfg |= {
            "input_size": size,
            "crop_pct": 1,
            "crop_mode": "squash",
            "interpolation": "bilinear",
        }
    settings = {"label_names": list(spec.classes)}
    timm.models.save_for_hf(model, str(folder), model_config=settings, safe_serialization=True)


def _adapted(model: Any, spec: DataSpec) -> nn.Module:
    assert spec.pretrained
    head = model.pretrained_cfg["classifier"]
    return with_lora(model, spec.pretrained, [head] if isinstance(head, str) else head)
