"""The model with which a run starts: new, published, or with the weights of a file."""

import json
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from fl_core import pretrained
from fl_core.adapter import Adapter
from fl_core.devices import repeatable
from fl_core.errors import InputError
from fl_core.freezing import freeze
from fl_core.models import ModelFile, make_module
from fl_core.preprocessing import DataSpec
from fl_core.states import check_keepable

#: The key of an exported model's metadata.
CARD = "fl-ledger"


def initial_module(
    model: str | ModelFile, spec: DataSpec, seed: int, weights: Path | None, frozen: Sequence[str]
) -> tuple[nn.Module, list[str]]:
    """The model as a run starts, and the tensors that the starting weights did not give."""
    with repeatable(seed, torch.device("cpu")):
        if spec.pretrained and isinstance(model, str):
            module: nn.Module = Adapter(pretrained.source(model).load(spec), spec)
        else:
            module = make_module(model, spec)
    check_keepable(module)
    fresh = _load_starting_weights(module, weights, spec) if weights else []
    freeze(module, frozen)
    return module, fresh


def _load_starting_weights(module: nn.Module, origin: Path, spec: DataSpec) -> list[str]:
    """Only the last layer may be absent or differ in shape, since it may have been made for other classes."""
    try:
        given = safetensors.torch.load_file(origin)
        with safetensors.safe_open(origin, "pt") as file:
            card = (file.metadata() or {}).get(CARD)
        classes = tuple(json.loads(card)["task"]["classes"]) if card else spec.classes
    except (OSError, safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"cannot read {origin} as safetensors: {error}") from error
    state = module.state_dict(keep_vars=True)
    if strangers := sorted(given.keys() - state.keys()):
        raise InputError(f"{origin} has the tensor {strangers[0]}, and the model does not")
    last_layer = [name for name, _ in module.named_parameters()][-1].rpartition(".")[0]
    if classes != spec.classes:  # other names, or another order
        given = {name: tensor for name, tensor in given.items() if name.rpartition(".")[0] != last_layer}
    loaded = set()
    for name, tensor in given.items():
        own = state[name]
        if own.dim() == tensor.dim() == 4 and (own.shape[1], tensor.shape[1]) == (1, 3):
            tensor = tensor.sum(1, keepdim=True)  # a grey image is three equal channels
        if tensor.shape == own.shape:
            with torch.no_grad():
                own.copy_(tensor)
            loaded.add(id(own))
        elif name.rpartition(".")[0] != last_layer:
            raise InputError(f"{origin}: {name} has shape {tuple(tensor.shape)}, not {tuple(own.shape)}")
    left = [name for name, own in state.items() if id(own) not in loaded and own.is_floating_point()]
    if lacking := [name for name in left if name.rpartition(".")[0] != last_layer]:
        raise InputError(f"{origin} lacks the tensor {lacking[0]}")
    return left
