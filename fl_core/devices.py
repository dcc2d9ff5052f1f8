"""Choosing a device, and holding it to true float32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fl_core.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise InputError("--device cuda was asked for, but PyTorch finds no CUDA device")
    return torch.device("cpu")


@contextmanager
def true_float32() -> Iterator[None]:
    """Turn TF32 and bfloat16 shortcuts off, and put the caller's choices back afterwards."""
    backends = torch.backends
    switches = [
        getattr(backend, operation)
        for backend, operations in (
            (backends.cuda, ["matmul"]),
            (backends.cudnn, ["conv", "rnn"]),
            (backends.mkldnn, ["matmul", "conv", "rnn"]),
        )
        for operation in operations
    ]
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


@contextmanager
def repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch and keep to cuDNN's deterministic kernels, leaving the caller's generator alone."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        cudnn.deterministic, cudnn.benchmark = True, False
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = before
