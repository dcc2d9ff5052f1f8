"""A whole federation in one process: the caller of the coordinator behind `ledger train`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fl_core.devices import choose_device
from fl_core.errors import InputError
from fl_core.freezing import split_layout
from fl_core.misbehaviour import Turn, tamper
from fl_core.preprocessing import DataSpec
from fl_core.tensorfile import Bytes
from fl_core.training import Trainer
from fl_core.weights import Layout, Weights
from ledger.chain import statements
from ledger.chain.blocks import Change, Round
from ledger.chain.keys import sha256
from ledger.chain.state import Chain
from ledger.coordinator import coordinator as coordinators
from ledger.coordinator.charter import Charter
from ledger.coordinator.config import check_schedule, rooted
from ledger.coordinator.coordinator import Coordinator, Invitation, Settings
from ledger.coordinator.journal import Journal
from ledger.coordinator.writer import already_there, has_begun
from ledger.round.submission import Submission
from ledger.simulation import forecast
from ledger.simulation.clients import load_data, make_clients
from ledger.simulation.config import SETTINGS, make_config
from ledger.simulation.seeding import derive, round_secret
from ledger.simulation.side_by_side import SideBySide, cores_for
from ledger.storage.blobs import read_task
from ledger.storage.home import Home
from ledger.storage.locate import open_source
from ledger.storage.source import walk

_DIGESTS = "data digests"
#: The rules that the model decides.
_DECIDED = {"scoring": {"first_order"}}
#: A run is long if its updates, or the samples that it trains on, come to more than this.
_LONG_BYTES, _LONG_SAMPLES = 10**8, 10**5


class _Job(NamedTuple):
    member: str
    round: int
    #: The round's model, and the one before it if any client misbehaves.
    base: Bytes
    earlier: Bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, (self.member, self.round, bytes(self.base), bytes(self.earlier))


class Watcher:
    """Told how a run is going. This one ignores it."""

    def prepared(self, simulation: "Simulation") -> None: ...

    def begun(self, chain: Chain, device: str) -> None: ...

    def expected(self, seconds: float, size: int) -> None:
        """Told before a long run only."""

    def trained(self, done: int, invited: int) -> None: ...

    def closed(self, chain: Chain, block: Round) -> None: ...


def train(
    folder: str | Path,
    keys: Mapping[str, Any],
    *,
    resume: bool = False,
    seal: bool = False,
    home: Home | None = None,
    watcher: Watcher | None = None,
) -> Chain:
    """Run a simulated federation to its seal, or `seal` it as it is. `keys` are those of the TOML file."""
    folder, home, watcher = Path(folder), home or Home(), watcher or Watcher()
    begun = has_begun(folder)
    if begun and not resume:
        raise already_there(folder)
    if resume and not begun and not (folder / "blobs").is_dir():  # a crash before genesis leaves that
        raise InputError(f"there is no run to resume in {folder}; check --out, or start one without --resume")
    if resume and not begun and not keys.keys() - set(SETTINGS):
        raise InputError(f"{folder} holds no block to resume from; give the run's options again to start it")
    simulation = _resumed(folder, keys, home) if begun else Simulation(keys, home)
    watcher.prepared(simulation)
    with closing(simulation), simulation.resume(folder) if begun else simulation.start(folder) as coordinator:
        if seal:
            coordinator.end_by([client.identity for client in simulation.clients.values()])
            return coordinator.chain
        watcher.begun(coordinator.chain, str(simulation.device))
        if (
            rounds := coordinator.chain.genesis.rules.rounds - coordinator.chain.rounds
        ) and simulation.is_long:
            watcher.expected(rounds * simulation.seconds_a_round(coordinator), simulation.size(rounds))
        while not coordinator.chain.sealed:
            simulation.enrol(coordinator)
            block = coordinator.close_round(
                simulation.updates(coordinator, coordinator.open_round(), watcher)
            )
            watcher.closed(coordinator.chain, block)
            coordinator.stop_if_diverged(block, "--resume goes on, and --resume --seal seals it as it is")
        return coordinator.chain


class Simulation:
    def __init__(
        self, keys: Mapping[str, Any], home: Home, begun: tuple[int, DataSpec] | None = None
    ) -> None:
        """`begun` has the format and the task of a run that is being resumed."""
        version, agreed = begun or (None, None)
        config = self.config = make_config(keys, version)
        self.device = choose_device(config.device)
        self._keys = rooted(keys, Path.cwd())  # so that the run can be resumed from another folder
        self._settings = Settings(home, config.device, partial(round_secret, config.seed), config.cluster)
        held = load_data(config, agreed)
        clients = make_clients(config, held)
        founders = [client.member for client in clients if client.first_round == 1]
        named = (
            config
            if config.model or config.client or config.previous
            else config.model_copy(update={"model": "mlp"})
        )
        self.charter = Charter.of(named, founders, held.spec, held.validation, simulated=True)
        rules, module = self.charter.rules, self.charter.module
        self.clients = {client.identity.name: client for client in clients}
        self._trainer: Trainer | None = None
        self._workers: SideBySide[_Job] | None = None
        self._places, self._model_bytes = (
            rules.training.places(len(clients)),
            split_layout(module)[0].file_size,
        )
        self.is_long = (
            self._model_bytes * len(self.clients) * rules.rounds > _LONG_BYTES
            or rules.rounds * rules.training.epochs * sum(len(client.data) for client in clients)
            > _LONG_SAMPLES
        )

    def start(self, folder: Path) -> AbstractContextManager[Coordinator]:
        check_schedule(self.charter.rules, len(self.clients), max(self.config.joins.values(), default=1))
        forecast.require_room(folder, self.size(self.charter.rules.rounds) + self.charter.validation.x.nbytes)
        memo = json.dumps(self._keys | {_DIGESTS: self._digests()}, default=str)
        return coordinators.start(folder, self.charter, self._settings, memo=memo)

    def resume(self, folder: Path) -> AbstractContextManager[Coordinator]:
        with open_source(folder) as source:
            chain = next(walk(source))[0]
        genesis, charter = chain.genesis, self.charter
        began = json.loads(Journal(self._settings.home, chain.id).memo() or "{}").get(_DIGESTS, {})
        for name, digest in self._digests().items():
            if began.get(name, digest) != digest:
                raise InputError(f"the data of {name} is not that with which this run began")
        ours = (
            sha256(charter.validation.encode()),
            tuple(charter.members),
            charter.rules.model_dump(exclude=_DECIDED),
        )
        if ours != (genesis.validation.digest, genesis.members, genesis.rules.model_dump(exclude=_DECIDED)):
            raise InputError("the data, the clients or the rules are not those with which this run began")
        return coordinators.resume(
            folder, self._settings, None if isinstance(charter.model, str) else charter.model
        )

    def size(self, rounds: int) -> int:
        rules, samples = self.charter.rules, len(self.charter.validation)
        return forecast.bytes_needed(rules, rounds, self._places, self._model_bytes, samples)

    def seconds_a_round(self, coordinator: Coordinator) -> float:
        counts = {name: len(client.data) for name, client in self.clients.items()}
        usual = [sum(counts.values()) // len(counts)] * self._places
        trainer, data = self._trainer_of(coordinator), self._placed[max(counts, key=counts.__getitem__)]
        return forecast.seconds_a_round(
            coordinator.setup, coordinator.chain.genesis.rules, coordinator.model(), trainer, data, usual
        )

    def enrol(self, coordinator: Coordinator) -> None:
        """Let in the clients whose first round is next, with every member's approval."""
        chain = coordinator.chain
        for name, client in self.clients.items():
            if name not in chain.roster.seats and client.first_round == chain.rounds + 1:
                change = Change(
                    action="join", member=name, key=client.member.key, samples=client.member.samples
                )
                statement = statements.of_change(chain.id, chain.tip, change)
                approvals = [
                    self.clients[other].identity.approve(statement) for other in [*chain.roster.active, name]
                ]
                coordinator.change_membership(change, approvals)

    def updates(
        self, coordinator: Coordinator, invitation: Invitation, watcher: Watcher
    ) -> Iterator[Submission]:
        chain, base = coordinator.chain, invitation.base.data
        earlier = coordinator.model(next(iter(chain.earlier_models), None)) if self.config.misbehave else None
        if self._workers is None:
            cores = cores_for(self.device, self._model_bytes, self._places)
            self._workers = SideBySide(
                partial(self._update, self._trainer_of(coordinator), chain.layout), cores
            )
        number, before = invitation.call.round, earlier.data if earlier else base
        jobs = (_Job(name, number, base, before) for name in invitation.invited)
        for done, (name, data) in enumerate(zip(invitation.invited, self._workers.map(jobs), strict=True), 1):
            if data:
                yield self.clients[name].identity.submit(invitation.call, data)
            watcher.trained(done, len(invitation.invited))

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _update(self, trainer: Trainer, layout: Layout, job: _Job) -> bytes:
        """Empty if the client sends nothing."""
        client, base = self.clients[job.member], Weights(layout, job.base)
        seed = int.from_bytes(derive(self.config.seed, f"{job.member} in round {job.round}")[:7])
        progress = (job.round - 1) / self.charter.rules.rounds
        honest = partial(trainer.train, base, self._placed[job.member], seed, progress)
        if not client.tampering:
            return bytes(honest().data)
        turn = Turn(base, Weights(layout, job.earlier), honest, np.random.default_rng(seed))
        return bytes(tamper(client.tampering, turn) or b"")

    def _trainer_of(self, coordinator: Coordinator) -> Trainer:
        if self._trainer is None:
            setup = coordinator.setup
            self.charter.module.to("meta")  # the ledger has its weights by now, and they may be large
            self._trainer = Trainer(setup.module, setup.task, self.charter.rules.training, self.device)
            self._placed = {name: self._trainer.place(client.data) for name, client in self.clients.items()}
        return self._trainer

    def _digests(self) -> dict[str, str]:
        """Of own data, which may be edited before the run is resumed. They stay in `LEDGER_HOME`."""
        own = self.clients if self.config.client else {}
        return {name: client.data.digest().hex() for name, client in own.items()}


def _resumed(folder: Path, keys: Mapping[str, Any], home: Home) -> Simulation:
    with open_source(folder) as source:
        chain = next(walk(source))[0]
        begun = chain.genesis.format, read_task(source, chain.genesis)
    return Simulation(_first_keys(folder, chain, keys, home), home, begun)


def _first_keys(folder: Path, chain: Chain, keys: Mapping[str, Any], home: Home) -> dict[str, Any]:
    """The keys that the run began with. Those given now may repeat them, or change a setting."""
    memo, config_of = Journal(home, chain.id).memo(), partial(make_config, begun=chain.genesis.format)
    if memo is None:
        if not keys.keys() - set(SETTINGS):
            raise InputError(f"{home.path} has no record of this run's options; give them again to resume it")
        return dict(keys)
    first: dict[str, Any] = json.loads(memo)
    if first.pop(_DIGESTS, None) is None:
        raise InputError(f"{folder} was begun by ledger.start; go on with ledger.resume")
    first.pop("cluster", None)  # it may be gone, and a run goes on without it
    if "client" in first and isinstance(keys.get("client"), Mapping):  # only those that moved need be named
        keys = {**keys, "client": first["client"] | keys["client"]}
    before, now = config_of(first), config_of(first | dict(keys))
    movable = (*SETTINGS, "model") if ":" in str(before.model) and ":" in str(now.model) else SETTINGS
    for key, value in keys.items():
        if key not in movable and config_of(first | {key: value}) != before:
            raise InputError(f"{key} cannot change when a run is resumed")
    return first | dict(keys)
