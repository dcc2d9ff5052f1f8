"""A ledger for someone who has a training loop: it takes each round's `state_dict`s, and gives the scores.

One process holds every member's key, so genesis says that the clients are simulated.
"""

import copy
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from torch import Tensor, nn

from contrib.scoring_rules import SCORE_UNIT
from fl_core.adapter import as_tensors, own_module
from fl_core.errors import InputError
from fl_core.freezing import with_frozen
from fl_core.models import ModelFile, name_or_file
from fl_core.modules import capture, state_dict
from fl_core.preprocessing import DataSpec
from fl_core.readers import files, pairs
from fl_core.readers.arrays import Given
from fl_core.readers.options import Reading
from fl_core.samples import Samples
from fl_core.schema import MAX_NAMES
from fl_core.states import tensors_of
from fl_core.weights import Weights
from ledger.chain.blocks import Member, Name, SampleCount
from ledger.chain.errors import documented
from ledger.chain.keys import Signer
from ledger.coordinator import coordinator as coordinators
from ledger.coordinator.charter import Charter
from ledger.coordinator.config import RunConfig
from ledger.coordinator.coordinator import Coordinator, Settings
from ledger.coordinator.journal import Journal
from ledger.round.submission import Identity
from ledger.simulation.seeding import member_key, round_secret
from ledger.storage.home import Home
from ledger.storage.locate import open_source
from ledger.storage.source import read_genesis

_SEED = "seed of ledger.start"


#: A module, its `state_dict` as tensors or arrays, or the values of that in their order.
Update = nn.Module | Mapping[str, ArrayLike] | Sequence[ArrayLike]
#: Inputs, or several by name; and labels.
Pair = tuple[ArrayLike | Mapping[str, ArrayLike], ArrayLike]


class Score(NamedTuple):
    #: The running share of the budget, from 0 to 1.
    share: float
    #: This round's Shapley value, and FedCM's impact after it.
    shapley: float = 0.0
    fedcm: float = 0.0
    #: Why this round's update was not admitted, if it was not.
    rejected: str | None = None


class Run:
    """Made by `start` or `resume`. After the last round it settles and seals by itself."""

    def __init__(self, coordinator: Coordinator, signer_of: Callable[[str], Signer]) -> None:
        self._coordinator, self._chain = coordinator, coordinator.chain
        self._members = {
            member.name: Identity(member.name, signer_of(member.name), member.samples)
            for member in self._chain.genesis.members
        }
        if any(self._members[one.name].signer.public != one.key for one in self._chain.genesis.members):
            raise InputError("ledger.start did not begin this run, so its members' keys are not held here")
        self._names = list(self.model().state_dict())

    @property
    def id(self) -> str:
        return self._chain.id.hex()

    @property
    def rounds(self) -> range:
        """The numbers of the rounds that are still to be played, unless `patience` seals the run first."""
        chain = self._chain
        return range(chain.rounds + 1, (chain.rounds if chain.sealed else chain.genesis.rules.rounds) + 1)

    @property
    def sealed(self) -> bool:
        return self._chain.sealed

    @property
    def invited(self) -> tuple[str, ...]:
        with documented():
            return self._coordinator.open_round().invited

    @property
    def diverged(self) -> int | None:
        """The first round in which training diverged, if it has."""
        return self._chain.diverged

    @documented()
    def seal(self) -> None:
        """End the run after the rounds played so far."""
        self._coordinator.end_by(self._members.values())

    @documented()
    def model(self) -> nn.Module:
        """A new copy of the global model, on the CPU. Its frozen tensors are buffers, not parameters."""
        module = copy.deepcopy(own_module(self._coordinator.setup.module))
        module.load_state_dict(state_dict(self._coordinator.model(), torch.device("cpu")), strict=False)
        frozen = self._chain.genesis.model.frozen
        return with_frozen(module, frozen.layout) if frozen else module

    @documented()
    def read(self, path: str | Path) -> tuple[Any, Tensor]:
        """A member's file as the model's inputs, which are a tensor or several by name, and its labels."""
        spec = self._coordinator.setup.spec
        return as_tensors(spec, files.read_samples(spec, Path(path)))

    @documented()
    def record(self, updates: Mapping[str, Update]) -> dict[str, Score]:
        """Play one round with these trained weights. An invited member who has none is recorded as absent."""
        if not isinstance(updates, Mapping):
            raise InputError("record takes a dictionary from each member's name to its weights")
        invitation = self._coordinator.open_round()
        for name in updates.keys() - set(invitation.invited):
            raise InputError(f"{name} is not invited to round {invitation.call.round}; see `run.invited`")
        states = {name: self._tensors(name, update) for name, update in updates.items()}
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
            scores[entry.member] = Score(scores[entry.member].share, entry.value, entry.fedcm / SCORE_UNIT)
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

    def _tensors(self, name: str, update: Update) -> dict[str, Tensor]:
        """The caller's own slip must not go on record against a member."""
        state = update.state_dict() if isinstance(update, nn.Module) else update
        if isinstance(state, Sequence) and len(state) == len(self._names):
            state = dict(zip(self._names, state, strict=True))
        if not isinstance(state, Mapping):
            count = len(self._names)
            raise InputError(f"the update of {name} must be a module, a state_dict, or its {count} values")
        return tensors_of(state, self._chain.layout, f"the state_dict of {name}", self._names)


class _Config(RunConfig):
    members: dict[Name, SampleCount] = Field(min_length=1)


@contextmanager
def start(
    folder: str | Path,
    members: Mapping[str, int],
    validation: str | Path | Pair,
    *,
    validation_samples: int | None = None,
    model: str | None = None,
    weights: str | Path | None = None,
    freeze: Sequence[str] = (),
    previous: str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    **keys: Any,
) -> Iterator[Run]:
    """Begin a ledger. `members` are names and sample counts; `keys` are the TOML file's rules and data."""
    with ExitStack() as held:
        with documented():
            if not isinstance(model, str | None):
                raise InputError(
                    "an auditor must be able to build the model: give a built-in name or 'FILE.py:FACTORY'"
                )
            keys |= {"members": members, "validation_samples": validation_samples, "seed": seed}
            config = _Config.of(
                keys | {"model": model, "weights": weights, "freeze": freeze, "previous": previous}
            )
            settings, signer_of = _seeded(config.seed, device)
            founders = [
                Member(name=name, key=signer_of(name).public, samples=count)
                for name, count in config.members.items()
            ]
            charter = Charter.of(config, founders, *_validation_set(validation, config), simulated=True)
            memo = json.dumps({_SEED: config.seed})
            run = Run(held.enter_context(coordinators.start(folder, charter, settings, memo=memo)), signer_of)
        yield run


@contextmanager
def resume(folder: str | Path, *, model: str | None = None, device: str = "auto") -> Iterator[Run]:
    """Go on with a ledger that `start` began. `model` is needed if it is not built in."""
    with ExitStack() as held:
        with documented():
            with open_source(folder) as source:
                chain, home = read_genesis(source), Home()
            seed = json.loads(Journal(home, chain.id).memo() or "{}").get(_SEED)
            settings, signer_of = _keyed(home, device) if seed is None else _seeded(seed, device)
            named = name_or_file(model) if model else None
            if isinstance(named, str) and named != chain.genesis.model.name:
                raise InputError(f"this ledger's model is {chain.genesis.model.name}, not {named}")
            file = named if isinstance(named, ModelFile) else None
            run = Run(held.enter_context(coordinators.resume(folder, settings, file)), signer_of)
        yield run


def _seeded(seed: int, device: str) -> tuple[Settings, Callable[[str], Signer]]:
    """The rounds' secrets and the members' keys, as `ledger train` draws them."""
    return Settings(device=device, secrets=partial(round_secret, seed)), partial(member_key, seed)


def _keyed(home: Home, device: str) -> tuple[Settings, Callable[[str], Signer]]:
    """In a run that release 0.1.0 began, both follow from the coordinator's key."""
    derive = home.signer().derive
    return Settings(home, device), lambda name: Signer.from_seed(derive(f"key of the member {name}".encode()))


def _validation_set(validation: str | Path | Pair, config: RunConfig) -> tuple[DataSpec, Samples]:
    if isinstance(validation, str | Path):
        spec = config.describe(Path(validation))
        return spec, files.read_validation(spec, Path(validation), config.validation_samples, config.seed)
    if not isinstance(validation, Sequence) or len(validation) != 2:
        raise InputError("validation must be a path, or a pair (x, y) of tensors or arrays")
    if config.validation_samples or (config.standardise and "standardise" in config.model_fields_set):
        raise InputError("validation_samples and standardise go with a path; a pair (x, y) is used as it is")
    return _as_they_are(validation[0], validation[1], config.model_copy(update={"standardise": False}))


def _array(values: ArrayLike) -> NDArray[Any]:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _as_they_are(
    inputs: ArrayLike | Mapping[str, ArrayLike], labels: ArrayLike, reading: Reading
) -> tuple[DataSpec, Samples]:
    """The caller trains on the same arrays, so a whole label must stay the index of its output."""
    x: Given = (
        {name: _array(part) for name, part in inputs.items()}
        if isinstance(inputs, Mapping)
        else _array(inputs)
    )
    y, of_classes = _array(labels), reading.task in (None, "classification", "binary")
    if y.dtype.kind == "f" and of_classes and (reading.classes or reading.task) and not (y % 1).any():
        y = y.astype(np.int64)
    if y.dtype.kind in "biu" and y.size and of_classes:
        count = len(reading.classes) or min(int(y.max()) + 1, MAX_NAMES)
        if y.min() < 0 or y.max() >= count:
            raise InputError(f"validation: the labels must be from 0 to {count - 1}")
        classes = reading.classes or tuple(map(str, range(count)))
        reading, y = reading.model_copy(update={"classes": classes}), np.array(classes)[y.astype(int)]
    elif y.dtype.kind == "f" and not reading.task:
        if not (y % 1).any() or 0 <= y.min() <= y.max() <= 1:
            raise InputError(
                "validation: these float labels could be classes or amounts. Say which, with "
                'task="binary", task="classification" or task="regression"'
            )
        reading = reading.model_copy(update={"task": "regression"})
    spec = pairs.describe_pair(reading, x, y, "validation")
    return spec, pairs.encode_pair(spec, x, y, "validation")
