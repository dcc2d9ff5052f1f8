"""Rewriting a model for inference, where `torch.fx` can trace it.

BatchNorm is folded into the convolution before it, kernels are stored channels-last, a convolution of a tiny
image becomes a matrix product, ReLU moves behind max-pooling, and a first linear layer is split off so that
coalitions can share it.
"""

import copy
import operator
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.func import functional_call
from torch.nn import functional

from contrib.evaluator.operators import channels_last, halving_pool, unrolled_convolution
from contrib.evaluator.program import FirstLayer, Fold, Program, State, Taps, dtypes_of
from fl_core.adapter import own_module
from fl_core.weights import Layout

#: Operations whose result nothing else holds, so that it may be overwritten.
_FRESH = (torch.conv2d, unrolled_convolution, functional.linear, halving_pool, operator.add)


def rewritten_program(module: nn.Module, layout: Layout, probe: Tensor) -> Program:
    """Raises whatever tracing raises if the model is not a static graph."""
    model = copy.deepcopy(module).to(probe.device, probe.dtype).eval()
    if any(part._forward_hooks or part._forward_pre_hooks for part in (own_module(model), *model.modules())):
        raise NotImplementedError("hooks are not traced")
    return _Rewriter(model, probe).program(layout, probe.device, probe.dtype)


def _call(module: nn.Module, state: State, *args: Any, **kwargs: Any) -> Any:
    return functional_call(module, state, args, kwargs)


def _moves_whole(module: nn.Conv2d | nn.Linear, own: dict[str, str]) -> bool:
    """Whether no part of the layer is frozen."""
    return len(own) == (1 if module.bias is None else 2)


def _taps(module: nn.Conv2d, before: torch.Size, after: torch.Size) -> Taps | None:
    """Only if the image is so small that each output reads every place that any output reads."""
    if (
        isinstance(module.padding, str)
        or module.dilation != (1, 1)
        or module.groups > 1
        or after[2:].numel() > 4
    ):
        return None
    sides = []
    for inputs, outputs, size, stride, pad in zip(
        before[2:], after[2:], module.kernel_size, module.stride, module.padding, strict=True
    ):
        read = min(inputs, (outputs - 1) * stride - pad + size)
        if (outputs - 1) * stride > pad or not 0 < read <= size - pad:
            return None
        sides.append(torch.arange(read) - stride * torch.arange(outputs)[:, None] + pad)
    return sides[0], sides[1]


class _Tracer(fx.Tracer):
    def call_module(self, m: nn.Module, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An adapter's model is none of its layers, and is traced through."""
        if m is own_module(self.root):
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)


class _Rewriter:
    def __init__(self, model: nn.Module, probe: Tensor) -> None:
        first_names: dict[int, str] = {}
        tensors = model.state_dict(keep_vars=True)
        self._names = {name: first_names.setdefault(id(tensor), name) for name, tensor in tensors.items()}
        self._dtypes = dtypes_of(model)
        self._traced = fx.GraphModule(model, _Tracer().trace(model))
        self._modules = dict(self._traced.named_modules())
        self._graph = self._traced.graph
        interpreter, (inputs,) = fx.Interpreter(self._traced), self._graph.find_nodes(op="placeholder")
        # Not `run`: its hidden progress bar takes a system semaphore, which a killed process leaves behind.
        for node in self._graph.nodes:
            interpreter.env[node] = probe.clone() if node is inputs else interpreter.run_node(node)
        self._shapes = {node: out.shape for node, out in interpreter.env.items() if isinstance(out, Tensor)}
        self._batch = len(probe)
        self._uses = Counter(name for node in self._graph.nodes for name in self._state_of(node).values())
        self._folds: list[Fold] = []
        self._kernels: dict[str, Taps | None] = {}

    def program(self, layout: Layout, device: torch.device, dtype: torch.dtype) -> Program:
        graph = self._graph
        (inputs,) = graph.find_nodes(op="placeholder")
        first = next(node for node in graph.nodes if self._state_of(node))
        shared = self._first_layer(first)
        nodes = [node for node in graph.nodes if node in self._shapes and node.op != "get_attr"]
        width = max(self._shapes[node].numel() for node in nodes[nodes.index(first) if shared else 0 :])
        width = max(width // self._batch, 1)
        with graph.inserting_before(inputs):
            self._state = graph.placeholder("state")
        if shared:
            head = self._before(first)
            self._replace(first, inputs)
            for node in reversed(head[1:]):
                graph.erase_node(node)
        elif len(self._shapes[inputs]) == 4:
            with graph.inserting_after(inputs):
                laid_out = graph.call_function(channels_last, (inputs,))
            inputs.replace_all_uses_with(laid_out, lambda user: user is not laid_out)
            self._shapes[laid_out] = self._shapes[inputs]
        traced = set(graph.nodes)
        for node in graph.nodes:  # it passes over those that are erased meanwhile
            if node in traced:
                with graph.inserting_before(node):
                    self._rewrite(node)
        self._traced.recompile()
        return Program(
            *(layout, self._traced.forward, width, device, dtype, self._dtypes),
            *(True, True, shared, self._folds, self._kernels),
        )

    def _module(self, node: fx.Node) -> nn.Module | None:
        return self._modules[str(node.target)] if node.op == "call_module" else None

    def _state_of(self, node: fx.Node) -> dict[str, str]:
        """The tensors that a node reads: its own name for each, and the layout's."""
        if node.op == "get_attr" and node.target in self._names:
            return {"": self._names[str(node.target)]}
        if (module := self._module(node)) is None:
            return {}
        return {local: self._names[f"{node.target}.{local}"] for local in module.state_dict()}

    def _only_user(self, node: fx.Node, kind: type[nn.Module]) -> fx.Node | None:
        users = list(node.users)
        return users[0] if len(users) == 1 and type(self._module(users[0])) is kind else None

    def _read(self, name: str | None) -> fx.Node | None:
        return self._graph.call_function(operator.getitem, (self._state, name)) if name else None

    def _replace(self, node: fx.Node, by: fx.Node | None) -> None:
        assert by is not None
        if node in self._shapes:
            self._shapes.setdefault(by, self._shapes[node])
        node.replace_all_uses_with(by)
        self._graph.erase_node(node)

    def _before(self, node: fx.Node) -> list[fx.Node]:
        nodes = [each for each in self._graph.nodes if each.op != "placeholder" or each in self._shapes]
        return nodes[: nodes.index(node)]

    def _first_layer(self, node: fx.Node) -> FirstLayer | None:
        own = self._state_of(node)
        if type(self._module(node)) is not nn.Linear or "bias" not in own or len(self._shapes[node]) != 2:
            return None
        before = self._before(node)
        bypassed = any(user is not node and user not in before for each in before for user in each.users)
        if bypassed or "weight" not in own or any(self._uses[name] > 1 for name in own.values()):
            return None
        head, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        for earlier in before:
            copies[earlier] = head.node_copy(earlier, copies.__getitem__)
        head.output(copies[node.all_input_nodes[0]])
        return FirstLayer(fx.GraphModule(self._traced, head).forward, own["weight"], own["bias"])

    def _rewrite(self, node: fx.Node) -> None:
        module, own, call = self._module(node), self._state_of(node), self._graph.call_function
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # channels-last activations cannot be viewed flat
        elif (
            type(module) is nn.Conv2d
            and _moves_whole(module, own)
            and self._uses[own["weight"]] == 1
            and module.padding_mode == "zeros"
        ):
            self._convolution(node, module, own)
        elif type(module) is nn.Linear and _moves_whole(module, own):
            tensors = (self._read(own["weight"]), self._read(own.get("bias")))
            self._replace(node, call(functional.linear, (*node.all_input_nodes, *tensors)))
        elif module is not None and own:
            bound = partial(_call, module)
            bound.__name__ = bound.__qualname__ = node.name  # type: ignore[attr-defined]
            bound.__module__ = __name__
            state = {local: self._read(name) for local, name in own.items()}
            self._replace(node, call(bound, (state, *node.args), dict(node.kwargs)))
        elif own:
            self._replace(node, self._read(own[""]))
        elif type(module) is nn.ReLU or (
            node.op == "call_function" and node.target in (torch.relu, functional.relu)
        ):
            self._relu(node)
        elif type(module) is nn.MaxPool2d:
            self._replace(node, self._pooled(node, *node.all_input_nodes))

    def _convolution(self, node: fx.Node, module: nn.Conv2d, own: dict[str, str]) -> None:
        weight, bias = own["weight"], own.get("bias")
        taps = self._kernels[weight] = _taps(
            module, self._shapes[node.all_input_nodes[0]], self._shapes[node]
        )
        after = self._only_user(node, nn.BatchNorm2d)
        if after and {"weight", "bias", "running_var"} <= (norm := self._state_of(after)).keys():
            self._folds.append(Fold(node.name, own, norm, self._modules[str(after.target)].eps))
            weight, bias = f"{node.name}/weight", f"{node.name}/bias"
            self._replace(after, node)
        tensors = (*node.all_input_nodes, self._read(weight), self._read(bias))
        if taps:
            written, read = zip(*(side.shape for side in taps), strict=True)
            self._replace(node, self._graph.call_function(unrolled_convolution, (*tensors, read, written)))
        else:
            settings = (module.stride, module.padding, module.dilation, module.groups)
            self._replace(node, self._graph.call_function(torch.conv2d, (*tensors, *settings)))

    def _pooled(self, pool: fx.Node, source: fx.Node) -> fx.Node:
        layer: Any = self._module(pool)
        halves = (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1)
        if halves and not any(side % 2 for side in self._shapes[source][-2:]) and not layer.return_indices:
            return self._graph.call_function(halving_pool, (source,))
        return self._graph.call_module(str(pool.target), (source,))

    def _relu(self, node: fx.Node) -> None:
        (source,) = node.all_input_nodes
        fresh = source.op == "placeholder" or source.target in _FRESH
        if len(source.users) > 1 or not fresh:
            return
        if pool := self._only_user(node, nn.MaxPool2d):
            source = self._pooled(pool, source)
            self._shapes[node] = self._shapes[pool]
            self._replace(pool, node)
        self._replace(node, self._graph.call_function(torch.relu_, (source,)))
