"""Moving weights between an `nn.Module` and the flat file."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fl_core.weights import Kind, Layout, TensorSpec, Weights


def layout_of(module: nn.Module) -> Layout:
    """A tensor with several names is listed once, under the first, so tied weights stay tied."""
    tensors: dict[int, TensorSpec] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        tensors.setdefault(id(tensor), TensorSpec(name=name, kind=_kind(name, tensor), shape=tensor.shape))
    return Layout(tensors.values())


def _kind(name: str, tensor: Tensor) -> Kind:
    if not tensor.is_floating_point():
        return "integer"
    if isinstance(tensor, nn.Parameter):
        return "parameter"
    return "variance" if name.endswith("running_var") else "buffer"


def capture(state: Mapping[str, Tensor], layout: Layout) -> Weights:
    """Write a `state_dict` out, with one copy from the device for each dtype."""
    integers, floats = [], []
    for spec in layout.tensors:
        tensor = state[spec.name].detach()
        if spec.kind == "integer":
            integers.append(tensor.long().reshape(-1))
        else:
            floats.append(tensor.float().reshape(-1))
    packed = [torch.cat(part or [torch.empty(0)]).cpu().numpy() for part in (integers, floats)]
    return Weights.of(layout, *packed)


def state_dict(weights: Weights, device: torch.device) -> dict[str, Tensor]:
    """The tensors by name. On the CPU they are views of the file, and must not be written to."""
    integers, floats = upload(weights.integers, device), upload(weights.floats, device)
    spans = weights.layout.spans
    return {
        spec.name: (integers if spec.kind == "integer" else floats)[spans[spec.name]].view(spec.shape)
        for spec in weights.layout.tensors
    }


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """A tensor that the caller only reads: on the CPU it shares the array's memory.

    It does not wait for a card. CUDA has taken its own copy of memory that is not pinned when this returns.
    """
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch has no read-only tensors
        return torch.from_numpy(array).to(device, non_blocking=True)


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """A copy of a small array, made without waiting for the device."""
    return torch.tensor(array).to(device, non_blocking=True)
