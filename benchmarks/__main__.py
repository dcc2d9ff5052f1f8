"""`python -m benchmarks speed | gpu`."""

import os
import platform
from pathlib import Path

import click
import torch

from benchmarks import chain, cluster, commands, contests, evaluator, scoring, service, system
from benchmarks.workloads import Workloads

_PARTS = {
    "evaluator": evaluator.run,
    "precision": evaluator.precision,
    "papers-game": scoring.papers_game,
    "scoring": contests.scoring,
    "training": contests.training,
    "update": system.update,
    "scale": system.scale,
    "audit": system.audit,
    "memory": system.memory,
    "commands": lambda _loads, _models: commands.run(),
    "chain": lambda _loads, _models: chain.run(),
    "cluster": lambda _loads, _models: cluster.run(),
    "service": lambda _loads, _models: service.run(),
}
_MODELS = ("mlp", "cnn", "resnet18")
#: On a CPU, enumerating ResNet18's coalitions would take hours.
_CPU_PARTS_FOR_RESNET = ("evaluator", "precision", "scoring", "memory")
_DEBIAN = Path("/usr/share/datasets/fashion-mnist")
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

fashion_mnist = click.option(
    "--fashion-mnist",
    type=_FOLDER,
    default=_DEBIAN if _DEBIAN.is_dir() else None,
    help="Default: Debian's, or a download.",
)
cifar10 = click.option("--cifar10", type=_FOLDER, help="Default: a download.")
banking77 = click.option("--banking77", type=_FOLDER, help="For the model minilm.")
models = click.option("--model", "models", type=click.Choice([*_MODELS, "minilm"]), multiple=True)
rounds = click.option("--rounds", type=click.IntRange(1), default=20, show_default=True)
parts = click.argument("parts", type=click.Choice(list(_PARTS)), nargs=-1)


@click.group()
def main() -> None:
    """Each benchmark prints Markdown tables."""
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    print(f"{platform.machine()}, {os.cpu_count()} cores{gpu}, torch {torch.__version__}")


@main.command()
@parts
@models
@rounds
@fashion_mnist
@cifar10
@banking77
def speed(parts: tuple[str, ...], models: tuple[str, ...], **loads: object) -> None:
    """Speed on the CPU: every part, or those named."""
    for part in parts or _PARTS:
        usual = _MODELS if part in _CPU_PARTS_FOR_RESNET else _MODELS[:2]
        _PARTS[part](Workloads(device="cpu", **loads), models or usual)


@main.command()
@parts
@models
@rounds
@fashion_mnist
@cifar10
@banking77
def gpu(parts: tuple[str, ...], models: tuple[str, ...], **loads: object) -> None:
    """Speed on the GPU, against the plain loop on the same GPU."""
    if not torch.cuda.is_available():
        print("skipped: there is no CUDA device")
        return
    for part in parts or ("evaluator", "precision", "papers-game", "scoring", "training", "audit"):
        _PARTS[part](Workloads(device="cuda", **loads), models or _MODELS)


if __name__ == "__main__":
    main()
