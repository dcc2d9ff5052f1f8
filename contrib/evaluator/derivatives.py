"""How fast each sample's loss falls along each direction, from one backward pass for all the directions.

A linear layer's gradient for one sample is the product of what enters the layer and what flows back into it.
A kink such as ReLU's would make that jump with rounding, so it is only for a model that has none.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from fl_core.adapter import runs_of
from fl_core.devices import repeatable

#: For each parameter that moves: [direction, ...].
Directions = Mapping[str, Tensor]
#: From [sample, output] to how fast each sample's loss falls as each of those rises.
Slope = Callable[[Tensor], Tensor]

#: The names of autograd's nodes, before "Backward", for operations that have no kink.
_SMOOTH = frozenset(
    """Add Addmm Mm Bmm Baddbmm Mul Div Sub Rsub Neg Pow Sqrt Rsqrt Exp Erf Tanh Sigmoid Gelu Silu Softmax
    SafeSoftmax LogSoftmax NativeLayerNorm NativeBatchNorm NativeGroupNorm Convolution AvgPool2D Sum Mean
    ScaledDotProductFlashAttentionForCpu View UnsafeView ReshapeAlias Transpose T Permute Expand Squeeze
    Unsqueeze Select Slice Index IndexSelect Gather Split SplitWithSizes Unbind Cat Stack Clone ToCopy Alias
    MaskedFill ConstantPadNd Roll""".split()  # noqa: SIM905
)


def by_layer(module: nn.Module, x: Tensor, slope: Slope, directions: Directions) -> tuple[Tensor, Tensor]:
    """[sample, output] and [direction, sample]. `x` must be one of `runs_of`."""
    seen: list[tuple[str, Tensor, Tensor]] = []

    def keep(prefix: str, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        seen.append((prefix, inputs[0].detach(), output))
        return output.clone()  # the model may write to it

    with ExitStack() as hooks:
        for prefix in {name.removesuffix("weight").removesuffix("bias") for name in directions}:
            layer = module.get_submodule(prefix.removesuffix("."))
            hooks.enter_context(layer.register_forward_hook(partial(keep, prefix)))
        outputs = module(x.clone())
    pulls = torch.autograd.grad(
        outputs, [output for *_, output in seen], slope(outputs.detach()), materialize_grads=True
    )
    rates = x.new_zeros(len(next(iter(directions.values()))), len(x))
    for (prefix, given, _), pull in zip(seen, pulls, strict=True):
        given, pull = (each.reshape(len(x), -1, each.shape[-1]) for each in (given, pull))
        if (bias := directions.get(f"{prefix}bias")) is not None:
            rates += bias @ pull.sum(1).T
        if (weight := directions.get(f"{prefix}weight")) is None:
            continue
        if given.shape[1] == 1:  # then no sample's gradient need be held
            rates += (weight @ given[:, 0].T * pull[:, 0].T).sum(1)
        else:
            rates += weight.flatten(1) @ (pull.mT @ given).flatten(1).T
    return outputs.detach(), rates


def by_sample(module: nn.Module, x: Tensor, slope: Slope, directions: Directions) -> tuple[Tensor, Tensor]:
    """The same by its definition, for one sample of any model."""
    outputs = module(x.clone())
    gradients = torch.autograd.grad(
        outputs, list(map(module.get_parameter, directions)), slope(outputs.detach()), materialize_grads=True
    )
    pairs = zip(directions.values(), gradients, strict=True)
    rates = torch.stack([along.reshape(len(along), -1) @ gradient.flatten() for along, gradient in pairs])
    return outputs.detach(), rates.sum(0)[:, None]


def suits(module: nn.Module, x: Tensor) -> bool:
    """Whether a part of the model is frozen, and `by_layer` is right for the rest, on these few samples."""
    moving = {
        name: each for name, each in module.named_parameters(remove_duplicate=False) if each.requires_grad
    }
    places = [name.rpartition(".") for name in moving]
    if (
        all(each.requires_grad for each in module.parameters())
        or len(set(moving.values())) < len(moving)
        or any(type(module.get_submodule(at)) is not nn.Linear for at, _, _ in places)
        or any(own not in ("weight", "bias") for _, _, own in places)
    ):
        return False
    model, x = copy.deepcopy(module).eval(), x[runs_of(module, x)[0]]
    with repeatable(0, x.device), torch.enable_grad():
        directions = {name: torch.randn(1, *each.shape) for name, each in moving.items()}
        if not _SMOOTH.issuperset(_operations(model(x.clone()))):
            return False
        expected = torch.cat([by_sample(model, one, torch.cos, directions)[1] for one in x.split(1)], 1)
        try:
            found = by_layer(model, x, torch.cos, directions)[1]
        except RuntimeError:  # a layer is never called, or its input has no row for each sample
            return False
    return bool((found - expected).abs().max() <= expected.abs().max() / 1000)


def _operations(outputs: Tensor) -> Iterator[str]:
    """Those between the parameters that move and the outputs."""
    waiting, met = [outputs.grad_fn], set[object]()
    while waiting:
        if (node := waiting.pop()) is not None and node not in met and node.next_functions:
            met.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node.name().partition("Backward")[0]
