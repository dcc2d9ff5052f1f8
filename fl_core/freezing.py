"""Frozen layers.

A frozen tensor is stored once. It then leaves the module's `state_dict`, so nothing that trains, averages or
scores ever meets it.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

import torch
from torch import nn

from fl_core.adapter import own_module
from fl_core.errors import InputError
from fl_core.modules import layout_of, state_dict
from fl_core.weights import Layout, Weights


def freeze(module: nn.Module, patterns: Sequence[str]) -> None:
    """A pattern names a layer or a parameter, with * for any text. One that starts with ! thaws."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        glob = pattern.removeprefix("!")
        names = [name for name in parameters if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*")]
        if not names:
            layers = ", ".join(dict.fromkeys(name.partition(".")[0] for name in parameters))
            raise InputError(f"freeze: nothing in the model matches {glob!r}; its layers are {layers}")
        for name in names:
            parameters[name].requires_grad_(pattern != glob)


def split_layout(module: nn.Module) -> tuple[Layout, Layout]:
    """The tensors that move, and the frozen ones. A wholly frozen layer has frozen buffers too."""
    frozen = {id(parameter) for parameter in module.parameters() if not parameter.requires_grad}
    for layer in module.modules():
        own = {id(parameter) for parameter in layer.parameters(recurse=False)}
        if own and own <= frozen:
            frozen.update(map(id, layer.buffers(recurse=False)))
    state, specs = module.state_dict(keep_vars=True), layout_of(module).tensors
    moving, fixed = (
        Layout(spec for spec in specs if (id(state[spec.name]) in frozen) == wanted)
        for wanted in (False, True)
    )
    return moving, fixed


def pin(module: nn.Module, frozen: Weights) -> None:
    """Give the frozen tensors their values, and take them out of the module's `state_dict`."""
    state = module.state_dict(keep_vars=True)
    values = {
        id(state[name]): value.to(state[name].dtype, copy=True)
        for name, value in state_dict(frozen, torch.device("cpu")).items()
    }
    for layer in own_module(module).modules():
        own = [
            *layer.named_parameters(recurse=False, remove_duplicate=False),
            *layer.named_buffers(recurse=False, remove_duplicate=False),
        ]
        for name, tensor in own:
            if id(tensor) in values:
                delattr(layer, name)
                layer.register_buffer(name, values[id(tensor)], persistent=False)
                if not isinstance(tensor, nn.Parameter):  # training must not move a BatchNorm's statistics
                    layer.training = False
                    vars(layer)["train"] = partial(_keep_mode, layer)


def with_frozen(module: nn.Module, frozen: Layout) -> nn.Module:
    """Put a pinned module's frozen tensors back into its `state_dict`, for someone who may save it."""
    pinned = {id(module.get_buffer(name)) for name in frozen.spans}
    for layer in module.modules():
        for name, tensor in list(layer.named_buffers(recurse=False, remove_duplicate=False)):
            if id(tensor) in pinned:
                layer.register_buffer(name, tensor)
    return module


def _keep_mode(layer: nn.Module, mode: bool = True) -> nn.Module:
    for child in layer.children():
        child.train(mode)
    return layer
