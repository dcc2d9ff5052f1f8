"""Asking before a chain of format 1 is published. Its genesis holds what the validation rows had."""

import click

from cli import options, printing
from fl_core.inputs import Categories, Numbers, Table, Words
from ledger.chain.blocks import TaskSpec
from ledger.storage.locate import open_source
from ledger.storage.source import read_genesis

_LISTED = 20


def confirm_publishing(location: str, yes: bool) -> None:
    with open_source(location) as source:
        task = read_genesis(source).genesis.task
    if isinstance(task, TaskSpec):
        click.echo(
            f"{location} is in format 1, so its chain discloses this of the validation data:", err=True
        )
        for what, names in _disclosed(task).items():
            printing.tell(f"  {what}: {printing.listed(names, _LISTED)}")
        options.confirm("Publish it? `ledger show SOURCE --block 0` lists it all.", yes)


def _disclosed(task: TaskSpec) -> dict[str, tuple[str, ...]]:
    found = {"classes": task.classes} if task.kind == "classification" else {}
    means = [f"{task.classes[0]} {task.target.scale.mean}"] if task.target else []
    if isinstance(inputs := task.inputs, Table):
        found |= {
            f"values of {each.name}": each.categories
            for each in inputs.columns
            if isinstance(each, Categories)
        }
        means += [f"{each.name} {each.scale.mean}" for each in inputs.columns if isinstance(each, Numbers)]
    elif isinstance(inputs, Words):
        found["words"] = inputs.vocabulary
    else:
        means += [scale.mean for scale in getattr(inputs, "scales", ())]
    return found | ({"means, each with its spread": tuple(means)} if means else {})
