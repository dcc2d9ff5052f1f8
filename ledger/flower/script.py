"""`ledger.join` and its helpers: a member of a real federation that trains in a loop of its own."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fl_core.adapter import as_tensors, own_module
from fl_core.errors import InputError
from fl_core.models import ModelFile
from fl_core.modules import capture, state_dict
from fl_core.readers.files import read_samples
from fl_core.states import tensors_of
from fl_core.weights import Layout, Weights
from ledger.chain.errors import documented, visible
from ledger.chain.state import Chain
from ledger.extras import needing
from ledger.flower import acceptance
from ledger.flower.client import Client
from ledger.flower.forms import Terms
from ledger.flower.keyring import Keyring
from ledger.flower.participation import Participation
from ledger.round.setup import restore
from ledger.storage.home import Home

_OWNER = "your model"


@documented()
def join(
    name: str, model: nn.Module, *, terms: str | Path | None = None, ledger_id: str | None = None
) -> Iterator[int]:
    """The number of each round in which this member is to train `model`, which then holds the global weights.

    When the loop's body ends, the model's weights are signed and sent. After the loop it holds the final
    ones. With `terms`, giving their ledger's whole id accepts them.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"join takes the nn.Module that you train, and not a {type(model).__name__}")
    own = _participation(name, terms, ledger_id)
    _fit(model, Chain(own.terms().signed))
    return _rounds(own, model)


@documented()
def read(
    name: str, path: str | Path, *, terms: str | Path | None = None, ledger_id: str | None = None
) -> tuple[Any, Tensor]:
    """A member's file as inputs and labels, checked and preprocessed as the terms say."""
    spec = _participation(name, terms, ledger_id).terms().task_spec()
    return as_tensors(spec, read_samples(spec, Path(path)))


@documented()
def new_model(
    name: str, model: str | None = None, *, terms: str | Path | None = None, ledger_id: str | None = None
) -> nn.Module:
    """The model that the terms describe, whose weights `join` fills in. `model` is its file, if any."""
    accepted = _participation(name, terms, ledger_id).terms()
    chain, file = Chain(accepted.signed), ModelFile.read(model) if model else None
    _fit(module := own_module(restore(chain.genesis.model, accepted.task_spec(), file, None)), chain)
    return module


def _participation(name: str, terms: str | Path | None, ledger_id: str | None) -> Participation:
    keyring = Keyring(Home(), name)
    if terms is None:
        return Participation.chosen(keyring, ledger_id)
    if ledger_id is None:
        raise InputError("a script cannot ask you: give ledger_id with terms, or use `ledger member accept`")
    acceptance.examine(keyring, given := Terms.read(Path(terms)), ledger_id)
    return acceptance.accept(keyring, given)


def _rounds(own: Participation, model: nn.Module) -> Iterator[int]:
    """What the loop's body raises never comes here. It closes this generator, and nothing is sent."""
    with documented(), ExitStack() as held:
        with needing("flower"):
            from ledger.flower.runtime import client_app, supernode

        client = Client(own, held, lambda news: print(visible(news), file=sys.stderr))
        layout = client.chain.layout
        for task in held.enter_context(closing(supernode.tasks(client))):
            request = client_app.request_in(task.message)
            if request and (job := client.receive(request)):
                _load(model, job.base, job.frozen)
                yield job.round
                client.work(job, lambda _: capture(_tensors(model, layout), layout).data)
            task.reply = client_app.reply_to(task.message, client.reply(request) if request else None)
        if final := client.mirror.model():
            _load(model, final, client.mirror.frozen())
        client.conclude()


def _fit(model: nn.Module, chain: Chain) -> None:
    """Raises unless the model has the ledger's tensors and trains no others. Freezes what genesis does."""
    spec, state = chain.genesis.model.frozen, model.state_dict(keep_vars=True)
    frozen = tensors_of(state, spec.layout, _OWNER) if spec else {}
    listed = {id(tensor) for tensor in (*frozen.values(), *tensors_of(state, chain.layout, _OWNER).values())}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and id(parameter) not in listed:
            raise InputError(f"{_OWNER} trains the parameter {name}, and the ledger's model has none such")
    for tensor in frozen.values():
        tensor.requires_grad_(False)


def _tensors(model: nn.Module, layout: Layout) -> dict[str, Tensor]:
    """They share the model's memory, wherever that is now."""
    return tensors_of(model.state_dict(), layout, _OWNER)


def _load(model: nn.Module, *parts: Weights | None) -> None:
    for weights in filter(None, parts):
        own = _tensors(model, weights.layout)
        for name, tensor in state_dict(weights, torch.device("cpu")).items():
            own[name].copy_(tensor)
