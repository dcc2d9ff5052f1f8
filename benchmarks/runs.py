"""Training a run once, so that every side of a comparison values the same updates."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from contrib.meter import Grid, Meter
from contrib.pots import Pots
from contrib.registry import rule_for
from contrib.scoring_rules import CoalitionScoring
from contrib.valuation import RoundFacts, SampleDraw
from fl_core.datasets import DATASETS
from fl_core.devices import choose_device
from fl_core.exact import Floats
from fl_core.weights import Weights
from ledger.chain.blocks import Round
from ledger.chain.keys import sha256
from ledger.chain.state import Chain
from ledger.round.measurements import Playback, Recorder
from ledger.round.opening import Opening, read_model
from ledger.round.setup import Setup
from ledger.simulation.simulation import train
from ledger.storage.blobs import read_blobs
from ledger.storage.home import Home
from ledger.storage.locate import open_source
from ledger.storage.source import Source, walk

DATASETS.update({name: cache(read) for name, read in DATASETS.items()})  # each is read from disk once


@dataclass(frozen=True)
class Played:
    facts: RoundFacts
    #: Those that the run measured, in order.
    grids: list[Grid]


@dataclass(frozen=True)
class Run:
    folder: Path
    home: Home
    chain: Chain
    setup: Setup
    rounds: list[Played]

    def value(self, meter: Meter, estimator: str | None = None, trial: int = 0) -> Floats:
        """Each member's summed Shapley values: by the run's rule, or in the papers' game by an estimator.

        Each trial of an estimator has its own draws.
        """
        valuer, totals = (
            self.chain.rule.valuer(self.chain.genesis.rules.rounds),
            dict.fromkeys(self.chain.roster.seats, 0.0),
        )
        if estimator:
            rules = CoalitionScoring.model_validate({"game": "accuracy", "estimator": estimator})
            valuer = rule_for(rules, 1).valuer(len(self.rounds))
        for played in self.rounds:
            facts = _in_the_papers_game(played.facts, trial) if estimator else played.facts
            meter.cells([facts.new_model])
            valuation = valuer(facts, meter)
            for at, name in enumerate(facts.names):
                totals[name] += valuation.scores(at, name, 0, 0).value
        return np.array(list(totals.values()))


def _in_the_papers_game(facts: RoundFacts, trial: int) -> RoundFacts:
    """One pot, and no pruning."""
    everything = np.ones_like(facts.draw.drawn)
    one_pot = Pots(np.zeros(1, int), np.zeros(len(everything), int))
    draw = SampleDraw(one_pot, everything.astype(float), everything, facts.draw.confidence)
    return replace(facts, draw=draw, seed=sha256(facts.seed + bytes(trial)))


@contextmanager
def trained(keys: Mapping[str, Any]) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, home = Path(scratch) / "run", Home(Path(scratch) / "home")
        chain = train(folder, keys, home=home)
        with open_source(folder) as source:
            setup = Setup.load(source, chain, None, choose_device(keys.get("device", "auto")))
            yield Run(folder, home, chain, setup, list(_rounds(source, setup)))


def _rounds(source: Source, setup: Setup) -> Iterator[Played]:
    opening = None
    for chain, block, _ in walk(source):
        if isinstance(block, Round) and opening:
            blobs, base = (
                read_blobs(source, block, chain),
                read_model(source, opening.call.base, chain.layout),
            )
            updates = {sent.member: Weights(chain.layout, blobs[sent.digest]) for sent in block.admitted}
            history, meter = opening.history(source), Recorder(Playback(blobs[block.measurements]))
            scored = setup.scoring.play(base, updates, opening.samples, history, block.seed, meter)
            yield Played(scored.facts, list(meter.grids))
        opening = Opening.after(chain)
