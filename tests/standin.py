"""Stand-in CUDA cards with real values, for a machine that has no GPU.

    with standin.cards(Card(gib=4)): ...
    python -m tests.standin 4 train --model cnn --out run     # any `ledger` command, on a card of 4 GiB

Tensors stay ordinary CPU tensors, and a *storage* is marked as lying on a card, so marks survive views, vmap,
fx, autograd and inference mode. A dispatch mode spreads the marks and counts bytes. It raises as CUDA does
for mixed devices, an operator with no CUDA kernel and a full card. A function mode handles `device=`, `.to`,
`.cpu`, `.cuda` and `.numpy`. `Tensor.device` names the card, so every Python branch for CUDA runs, torch's
own too. Each card has its own random generator, recurrent weights move as under cuDNN, and the gradients that
CUDA adds up in any order are perturbed. A graph repeats the operators that were recorded, and no Python.

It cannot show CUDA's rounding, TF32, speed, asynchrony, cuDNN's workspaces and limits, fragmentation, dtypes
that a kernel lacks, C++ branches on `is_cuda()`, or other threads and processes (Dask workers, Flower nodes).
Torch has no public way to do some of this.
"""

import random
import sys
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # before anything is patched
from torch import Tensor
from torch._C import TensorBase, _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from cli.main import run

CPU = torch.device("cpu")
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
_WAITING = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal, aten.allclose}
#: The gradients that are not repeatable, and the least `deterministic_debug_mode` that makes them so, if any.
_UNORDERED = {
    aten.embedding_dense_backward: 1,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: 2,
    aten._adaptive_avg_pool2d_backward: float("inf"),
    aten.adaptive_max_pool2d_backward: float("inf"),
}


class Card:
    """`kernels` is whether the installed torch was built for it."""

    def __init__(self, gib=80.0, kernels=True):
        self.total, self.kernels = int(gib * 2**30), kernels
        #: In bytes.
        self.used = self.peak = 0
        #: How many allocations did not fit.
        self.refusals = 0
        self.device, self.generator = CPU, torch.Generator().manual_seed(random.getrandbits(32))

    def hold(self, tensor):
        storage = _storage(tensor)
        if storage is not None and not hasattr(storage, "card"):
            if self.used + (size := storage.nbytes()) > self.total:
                self.refusals += 1
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size / 2**30:.2f} GiB")
            storage.card = self
            self.used += size
            self.peak = max(self.peak, self.used)
            weakref.finalize(storage, self._free, size)
        return tensor

    def _free(self, size):
        self.used -= size


class _Driver:
    """What the two modes share."""

    def __init__(self, cards):
        self.cards, self.current = cards, cards[0]
        #: The card of the call in progress, on which torch's C++ makes its own new tensors.
        self.inside = None
        self.moving = self.may_not_wait = False
        #: The graph that is being recorded.
        self.graph = None

    def card(self, device=None):
        """None for the host."""
        device = torch.device("cuda" if device is None else device)
        if device.type != "cuda":
            return None
        if device.index is not None and device.index >= len(self.cards):
            raise RuntimeError("CUDA error: invalid device ordinal")
        return self.current if device.index is None else self.cards[device.index]

    @contextmanager
    def having(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)

    def wait(self, why):
        if self.may_not_wait or self.graph:
            raise RuntimeError(f"called a synchronizing CUDA operation: {why}")


class _Graph:
    def __init__(self):
        self.calls, self.before = [], {}

    def keep(self, tensors):
        for each in tensors:
            if (storage := _storage(each)) not in self.before:
                self.before[storage] = storage.clone()

    def replay(self):
        with torch.no_grad():
            for func, args, kwargs, results in self.calls:
                for place, value in zip(_tensors([results]), _tensors([func(*args, **kwargs)]), strict=True):
                    if _storage(place) is not _storage(value):
                        place.data.copy_(value, non_blocking=True)


@contextmanager
def _recording(driver, graph):
    """CUDA runs nothing while it records, so what ran here is undone."""
    with driver.having("graph", graph):
        yield
    with driver.having("moving", True):
        for storage, before in graph.before.items():
            storage.copy_(before)
    graph.before.clear()


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return TensorBase.untyped_storage(tensor) if torch._C._has_storage(tensor) else None


def _card_of(tensor):
    return getattr(_storage(tensor), "card", None)


def _tensors(things):
    for thing in things:
        if isinstance(thing, Tensor):
            yield thing
        elif isinstance(thing, list | tuple):
            yield from _tensors(thing)


def _first_card(things):
    return next(filter(None, map(_card_of, _tensors(things))), None)


@cache
def _runs_on_cuda(func):
    return (
        func.namespace != "aten"
        or any(word in func.name() for word in ("mkldnn_rnn", "_for_cpu"))  # C++ chose these, seeing a CPU
        or torch._C._dispatch_has_computed_kernel_for_dispatch_key(func.name(), "CUDA")
    )


class _Kernels(TorchDispatchMode):
    def __init__(self, driver):
        super().__init__()
        self.driver = driver

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and the wrapper would be a third of the time

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        driver, kwargs, op = self.driver, kwargs or {}, func.overloadpacket
        if driver.moving or op is aten.set_:
            return func(*args, **kwargs)
        given = list(_tensors([*args, *kwargs.values()]))
        card = _first_card(given) if given else driver.inside
        if getattr(kwargs.get("device"), "type", None) == "cuda":  # from torch's own Python, past `_Calls`
            card, kwargs = driver.card(kwargs["device"]), kwargs | {"device": CPU}
        if card is None:
            return func(*args, **kwargs)
        if op is aten.copy_:
            if not all(map(_card_of, given)) and args[1].dim() and not (len(args) > 2 and args[2]):
                driver.wait("copy_")
            return func(*args, **kwargs)
        self._admit(func, args, given, card)
        if driver.graph:
            driver.graph.keep(given)
        result = self._launch(func, args, kwargs, card)
        if driver.graph:
            driver.graph.calls.append((func, args, kwargs, result))
        kept = [_storage(each) for each in given]
        for each in _tensors([result]):
            if _storage(each) not in kept:
                card.hold(each)
        return result

    def _admit(self, func, args, given, card):
        if func.overloadpacket in _INDEXING and _card_of(args[0]):  # indices may lie on the host
            if any(not _card_of(index) or index.dtype == torch.bool for index in _tensors(args[1])):
                self.driver.wait("indexing")
            given = list(_tensors(args[2:]))
        strays = [each for each in given if _card_of(each) is not card and (_card_of(each) or each.dim())]
        if strays and not any(word in func.name() for word in ("_as", "compatible", "same_size")):
            raise RuntimeError(f"Expected all tensors to be on the same device, {card.device} ({func})")
        if func.overloadpacket in _WAITING:
            self.driver.wait(func.name())
        if not card.kernels:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        if not _runs_on_cuda(func):
            raise NotImplementedError(f"Could not run '{func.name()}' with arguments from the 'CUDA' backend")

    def _launch(self, func, args, kwargs, card):
        with _drawing_from(card) if torch.Tag.nondeterministic_seeded in func.tags else nullcontext():
            result = func(*args, **kwargs)
        if _UNORDERED.get(func.overloadpacket, 0) > torch.get_deterministic_debug_mode():
            next(_tensors([result])).mul_(1 + 1e-4 * random.random())
        return result


@contextmanager
def _drawing_from(card):
    host = torch.get_rng_state()
    torch.set_rng_state(card.generator.get_state())
    try:
        yield
    finally:
        card.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(host)


class _Calls(TorchFunctionMode):
    def __init__(self, driver):
        super().__init__()
        self.driver = driver

    def __torch_function__(self, func, types, args=(), kwargs=None):
        driver, kwargs, name = self.driver, dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("_parse_to", "__get__", "size", "dim") or func is torch.device:
            return func(*args, **kwargs)
        card = _first_card([*args, *kwargs.values()])
        if func is TensorBase.to:
            options = {"copy": kwargs.pop("copy")} if "copy" in kwargs else {}
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args[1:], **kwargs)
            if len(args) > 1 and isinstance(args[1], Tensor):
                device = args[1].device
            if device is None or device.type != "meta":
                options |= {"memory_format": layout} if layout else {}
                return self._move(
                    args[0], driver.card(device) if device else card, dtype, non_blocking, **options
                )
        if func in (TensorBase.cpu, TensorBase.cuda):
            return self._move(args[0], None if name == "cpu" else driver.card(*args[1:2]))
        if card and name in ("numpy", "__array__"):
            raise TypeError(
                f"can't convert {card.device} device type tensor to numpy. Use Tensor.cpu() first."
            )
        if card and name == "tolist":
            return self._move(args[0], None).tolist()
        if card and name == "__deepcopy__":
            return args[1].setdefault(id(args[0]), args[0].detach().clone())
        if kwargs.get("device") is not None and (named := driver.card(kwargs["device"])):
            with driver.having("moving", True), _drawing_from(named):
                result = func(*args, **kwargs | {"device": CPU})
            return (
                self._move(result, named)
                if name in ("tensor", "as_tensor", "asarray")
                else named.hold(result)
            )
        before, driver.inside = driver.inside, card
        try:
            return func(*args, **kwargs)
        finally:
            driver.inside = before

    def _move(self, tensor, card, dtype=None, non_blocking=False, **options):
        if card is _card_of(tensor):
            return TensorBase.to(tensor, dtype or tensor.dtype, **options)
        if not non_blocking:
            self.driver.wait("upload" if card else "download")
        with self.driver.having("moving", True):
            result = TensorBase.to(tensor, dtype or tensor.dtype, **options | {"copy": True})
        return card.hold(result) if card else result


def _flatten_weight(weights, *_settings):
    """As ATen's `_cudnn_rnn_flatten_weight`: each tensor becomes a view of one new buffer."""
    flat = torch.cat([weight.reshape(-1) for weight in weights])
    for weight, place in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
        weight.set_(place.view_as(weight))
    return flat


def _on_a_card(name, value):
    """A property of tensors, which for one on a card is `value` of that card."""
    own = getattr(TensorBase, name)

    def get(tensor):
        with torch._C.DisableTorchFunction():
            return value(card) if (card := _card_of(tensor)) else own.__get__(tensor)

    return property(get)


@contextmanager
def cards(*installed):
    """These are cuda:0, cuda:1 and so on, and hide any real ones."""
    driver = _Driver(installed)
    for index, each in enumerate(installed):
        each.device = torch.device("cuda", index)
    card = driver.card
    cuda = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: True,
        "device_count": lambda: len(installed),
        "current_device": lambda: driver.current.device.index,
        "device": lambda device: driver.having("current", card(device)),
        "device_of": lambda tensor: nullcontext(),
        "mem_get_info": lambda device=None: (card(device).total - card(device).used, card(device).total),
        "memory_allocated": lambda device=None: card(device).used,
        "memory_reserved": lambda device=None: card(device).used,
        "get_rng_state": lambda device=None: card(device).generator.get_state(),
        "set_rng_state": lambda state, device=None: card(device).generator.set_state(state),
        "manual_seed": lambda seed: card().generator.manual_seed(seed),
        "manual_seed_all": lambda seed: [each.generator.manual_seed(seed) for each in installed],
        "synchronize": lambda device=None: None,
        "Stream": lambda: None,
        "CUDAGraph": _Graph,
        "graph": lambda graph, **_options: _recording(driver, graph),
        "set_sync_debug_mode": lambda mode: setattr(driver, "may_not_wait", mode == "error"),
    }
    tensor = {"device": lambda card: card.device, "is_cuda": lambda _: True, "is_cpu": lambda _: False}
    cudnn = torch.backends.cudnn
    with ExitStack() as held:
        for name, value in cuda.items():
            held.enter_context(patch.object(torch.cuda, name, value))
        for name, value in tensor.items():
            held.enter_context(patch.object(Tensor, name, _on_a_card(name, value), create=True))
        held.enter_context(
            patch.object(cudnn, "is_acceptable", lambda tensor: cudnn.enabled and tensor.is_cuda)
        )
        held.enter_context(patch.object(torch, "_use_cudnn_rnn_flatten_weight", lambda: True))
        held.enter_context(patch.object(torch, "_cudnn_rnn_flatten_weight", _flatten_weight))
        stream = SimpleNamespace(is_capturing=lambda: False)  # optimisers ask
        held.enter_context(patch.object(torch.accelerator, "current_stream", lambda: stream))
        held.enter_context(_Kernels(driver))
        held.enter_context(_Calls(driver))
        yield


if __name__ == "__main__":
    with cards(only := Card(float(sys.argv[1]))):
        status = run(sys.argv[2:])
    print(f"peak {only.peak / 2**30:.2f} GiB, out of memory {only.refusals} times", file=sys.stderr)
    sys.exit(status)
