"""A ledger for someone who has a training loop: it takes each round's `state_dict`s, and gives the scores.

One process holds every member's key, so genesis says that the clients are simulated.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from contrib.rules import SCORE_UNIT
from fl_core.errors import InputError
from fl_core.freezing import initial_module
from fl_core.models import ModelFile, name_or_file, usual_model
from fl_core.modules import capture, state_dict
from fl_core.preprocessing import MAX_NAMES, DataSpec
from fl_core.readers import files
from fl_core.readers.options import Reading
from fl_core.samples import TARGET_UNIT, Samples
from fl_core.weights import Weights
from ledger.chain.blocks import Member
from ledger.chain.keys import Signer
from ledger.home import Home
from ledger.run import coordinator as coordinators
from ledger.run.charter import Charter
from ledger.run.config import split_rules, validated
from ledger.run.coordinator import Coordinator, Settings
from ledger.run.member import Identity


class Score(NamedTuple):
    #: The running share of the budget, from 0 to 1.
    share: float
    #: This round's Shapley value, as a mean over the pots, and FedCM's impact after it.
    shapley: float = 0.0
    fedcm: float = 0.0
    #: Why this round's update was not admitted, if it was not.
    rejected: str | None = None


class Run:
    """Made by `start` or `resume`. After the last round it settles and seals by itself."""

    def __init__(self, coordinator: Coordinator, home: Home) -> None:
        self._coordinator, self._chain, signer = coordinator, coordinator.chain, home.signer()
        self._members = {
            member.name: Identity(member.name, _signer_of(member.name, signer), member.samples)
            for member in self._chain.genesis.members
        }
        if any(self._members[one.name].signer.public != one.key for one in self._chain.genesis.members):
            raise InputError("ledger.start did not begin this run, so its members' keys are not held here")

    @property
    def id(self) -> str:
        return self._chain.id.hex()

    @property
    def rounds(self) -> range:
        """The numbers of the rounds that are still to be played."""
        return range(self._chain.rounds + 1, self._chain.genesis.rules.rounds + 1)

    @property
    def invited(self) -> tuple[str, ...]:
        return self._coordinator.open_round().invited

    def model(self) -> nn.Module:
        """A new copy of the global model, on the CPU. Its frozen tensors are not among its parameters."""
        module = copy.deepcopy(self._coordinator.scene.module)
        module.load_state_dict(state_dict(self._coordinator.model(), torch.device("cpu")), strict=False)
        return module

    def read(self, path: str | Path) -> tuple[Tensor, Tensor]:
        """A member's file as inputs and labels, preprocessed as genesis says."""
        spec = self._chain.genesis.task
        samples = files.read_samples(spec, Path(path))
        x, y = torch.tensor(samples.x), torch.tensor(samples.y)
        return x.long() if spec.integer_inputs else x, y / TARGET_UNIT if spec.target else y

    def record(self, updates: Mapping[str, Mapping[str, Tensor] | nn.Module]) -> dict[str, Score]:
        """Play one round with these trained weights. An invited member who has none is recorded as absent."""
        invitation = self._coordinator.open_round()
        states = {
            name: update.state_dict() if isinstance(update, nn.Module) else update
            for name, update in updates.items()
        }
        for name, state in states.items():
            if name not in invitation.invited:
                raise InputError(f"{name} is not invited to round {invitation.call.round}; see `run.invited`")
            self._check(name, state)
        self._check_apart(states, invitation.base)
        block = self._coordinator.close_round(
            self._members[name].submit(invitation.call, capture(state, self._chain.layout).data)
            for name, state in states.items()
        )
        shares, rejected = self._chain.accounts.shares(), {one.member: one.rejected for one in block.updates}
        scores = {
            name: Score(float(shares.get(name, 0)), rejected=rejected.get(name)) for name in self._members
        }
        for entry in block.scores:
            shapley = sum(entry.shapley) / len(entry.shapley) / SCORE_UNIT
            scores[entry.member] = Score(scores[entry.member].share, shapley, entry.fedcm / SCORE_UNIT)
        return scores

    def _check_apart(self, states: Mapping[str, Mapping[str, Tensor]], base: Weights) -> None:
        """A `state_dict` is a view, so those of one reused module all hold its last weights."""
        owners: dict[tuple[int, ...], str] = {}
        for name, state in states.items():
            first = owners.setdefault(tuple(state[key].data_ptr() for key in base.layout.spans), name)
            if first != name and capture(state, base.layout).data != base.data:
                raise InputError(
                    f"{first} and {name} were given the very same tensors; copy each with copy.deepcopy"
                )

    def _check(self, name: str, state: Mapping[str, Tensor]) -> None:
        """The caller's own slip must not go on record against a member."""
        for spec in self._chain.layout.tensors:
            if not isinstance(tensor := state.get(spec.name), Tensor) or tensor.shape != spec.shape:
                raise InputError(f"the state_dict of {name} lacks a tensor {spec.name} of shape {spec.shape}")


@contextmanager
def start(
    folder: str | Path,
    members: Mapping[str, int],
    validation: str | Path | tuple[ArrayLike, ArrayLike],
    *,
    validation_samples: int | None = None,
    model: str | None = None,
    weights: str | Path | None = None,
    freeze: Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
    **keys: Any,
) -> Iterator[Run]:
    """Begin a ledger. `members` are names and sample counts; `keys` are the TOML file's rules and data."""
    rules, reading = split_rules(keys, Reading.model_fields)
    if not isinstance(model, str | None):
        raise InputError(
            "an auditor must be able to build the model: give a built-in name or 'FILE.py:FACTORY'"
        )
    if isinstance(validation, str | Path):
        spec = files.describe(validated(Reading, reading), Path(validation))
        samples = files.read_validation(spec, Path(validation), validation_samples, seed)
    elif validation_samples:
        raise InputError("validation_samples goes with a path; a pair (x, y) is used whole")
    else:
        spec, samples = _as_they_are(*validation, validated(Reading, reading | {"standardise": False}))
    named, settings = name_or_file(model) if model else usual_model(spec), Settings(device=device)
    frozen = [freeze] if isinstance(freeze, str) else freeze
    module, _ = initial_module(named, spec, seed, Path(weights) if weights else None, frozen)
    signer = settings.home.signer()
    founders = [
        validated(Member, {"name": name, "key": _signer_of(name, signer).public, "samples": count})
        for name, count in members.items()
    ]
    with coordinators.start(
        folder, Charter(founders, named, module, spec, samples, rules, True), settings
    ) as own:
        yield Run(own, settings.home)


@contextmanager
def resume(folder: str | Path, *, model: str | None = None, device: str = "auto") -> Iterator[Run]:
    """Go on with a ledger that `start` began. `model` is needed if it is not built in."""
    named, settings = name_or_file(model) if model else None, Settings(device=device)
    with coordinators.resume(folder, settings, named if isinstance(named, ModelFile) else None) as own:
        yield Run(own, settings.home)


def _signer_of(member: str, coordinator: Signer) -> Signer:
    return Signer.from_seed(coordinator.derive(f"key of the member {member}".encode()))


def _as_they_are(inputs: ArrayLike, labels: ArrayLike, reading: Reading) -> tuple[DataSpec, Samples]:
    """The caller trains on the same arrays, so a whole label must stay the index of its output."""
    x, y = (
        part.numpy(force=True) if isinstance(part, Tensor) else np.asarray(part) for part in (inputs, labels)
    )
    if y.dtype.kind in "biu" and y.size and reading.task != "regression":
        count = len(reading.classes) or min(int(y.max()) + 1, MAX_NAMES)
        if y.min() < 0 or y.max() >= count:
            raise InputError(f"validation: the labels must be from 0 to {count - 1}")
        classes = reading.classes or tuple(map(str, range(count)))
        reading, y = reading.model_copy(update={"classes": classes}), np.array(classes)[y.astype(int)]
    elif y.dtype.kind == "f" and not reading.task:
        reading = reading.model_copy(update={"task": "regression"})
    spec = files.describe_pair(reading, x, y, "validation")
    return spec, files.encode_pair(spec, x, y, "validation")
