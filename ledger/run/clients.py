"""Simulated clients: their data, their keys and their conduct, all drawn from the run's seed."""

from dataclasses import dataclass
from typing import cast, get_args

import numpy as np

from fl_core.datasets import Dataset
from fl_core.errors import InputError
from fl_core.misbehaviour import FACTOR, Tampering
from fl_core.partitions import partition, randomise_labels
from fl_core.samples import Samples
from ledger.chain.blocks import Member
from ledger.chain.keys import Signer, sha256
from ledger.run.config import Config
from ledger.run.member import Identity


@dataclass(frozen=True)
class Client:
    identity: Identity
    data: Samples
    tampering: Tampering | None
    first_round: int

    @property
    def member(self) -> Member:
        return Member(name=self.identity.name, key=self.identity.signer.public, samples=self.identity.samples)


def derive(seed: int, purpose: str) -> bytes:
    return sha256(f"fl-ledger simulation {seed} {purpose}".encode())


def make_clients(config: Config, dataset: Dataset) -> list[Client]:
    width = len(str(config.clients))
    names = [f"client-{number:0{width}}" for number in range(1, config.clients + 1)]
    if strangers := (config.misbehave.keys() | config.joins.keys()) - set(names):
        raise InputError(f"there is no client {min(strangers)}; they run from {names[0]} to {names[-1]}")
    if len(config.joins) == len(names) or max(config.joins.values(), default=0) > config.rules.rounds:
        raise InputError("joins must leave a client for round 1, and name no round after the last")
    shards = partition(
        dataset.train,
        config.partition,
        config.clients,
        seed=config.seed,
        alpha=config.alpha,
        skew=config.skew,
        sizes=config.sizes,
    )
    clients = []
    for index, (name, data) in enumerate(zip(names, shards, strict=True)):
        conduct = config.misbehave.get(name)
        if conduct == "random-labels":
            randomise_labels(data, 1, len(dataset.classes), np.random.default_rng([config.seed, 3, index]))
        pieces = {name: shards[index - 1] if conduct == "copy" else data}
        if conduct == "split":
            halves = np.arange(len(data)) % 2
            pieces = {name + tag: data.take(np.flatnonzero(halves == half)) for half, tag in enumerate("ab")}
        tampering = cast(Tampering, conduct) if conduct in get_args(Tampering) else None
        for alias, samples in pieces.items():
            signer = Signer.from_seed(derive(config.seed, f"key of {alias}"))
            identity = Identity(alias, signer, len(samples) * (FACTOR if conduct == "inflate" else 1))
            clients.append(Client(identity, samples, tampering, config.joins.get(name, 1)))
    return clients
