"""Playing each federation under each seed, several at a time."""

import multiprocessing
import pickle
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from benchmarks.fairness import fifth_set, fourth_set, second_set, third_set
from benchmarks.fairness.cases import CASES
from benchmarks.fairness.conduct import WITH_DATA, WITHOUT_DATA, tampers
from benchmarks.fairness.federation import Federation, play
from benchmarks.fairness.peers import by_other_rules, retrained
from benchmarks.fairness.settings import SETTINGS
from contrib.payout_rule import Account
from fl_core.exact import Floats
from fl_core.rules import AggregationRules

_CASES = CASES | second_set.CASES | third_set.CASES | fourth_set.CASES | fifth_set.CASES
CONDUCT = {**WITHOUT_DATA, **WITH_DATA, **second_set.CONDUCT} | {
    kind: tampers(kind) for kind in ("scale", "quit", "sabotage")
}


class Trial(NamedTuple):
    #: The name of a case, or of a setting in which member 0 has this conduct, and may join half-way.
    name: str
    seed: int
    conduct: str = ""
    late: bool = False
    #: Whether the model is plain FedAvg's, with no norm bound.
    plain: bool = False

    def federation(self) -> Federation:
        if case := _CASES.get(self.name):
            return case.make()
        federation = (SETTINGS | second_set.SETTINGS)[self.name]()
        if self.conduct:
            federation = federation.with_first(conduct=CONDUCT[self.conduct])
        if self.late:
            federation = federation.with_first(first_round=federation.rounds // 2 + 1)
        return replace(federation, aggregation=AggregationRules(norm_bound=0)) if self.plain else federation


@dataclass(frozen=True)
class Result:
    #: In percent of the budget, for each member: what the rule pays, and its share of the rounds played.
    paid: Floats
    by_rounds: Floats
    accuracy: float
    tally: dict[str, Account]
    #: For a case that is held against retraining: that value, and what each other rule pays.
    due: Floats = field(default_factory=lambda: np.zeros(0))
    others: dict[str, Floats] = field(default_factory=dict)


def run(trial: Trial, keep: Path | None = None) -> Result:
    path = keep / quote(" ".join(map(str, trial)), safe=" ,") if keep else None
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    case = _CASES.get(trial.name)
    with torch.random.fork_rng([]):
        torch.manual_seed(trial.seed)
        federation = trial.federation()
        played = play(federation, trial.seed, keep_rounds=bool(case and case.compared))
        rounds = np.array([federation.rounds + 1 - member.first_round for member in federation.members])
        result = Result(played.paid, 100 * rounds / rounds.sum(), played.accuracy, played.tally)
        if played.rounds:
            result = replace(
                result, due=retrained(federation, played.initial), others=by_other_rules(federation, played)
            )
    if path:
        path.write_bytes(pickle.dumps(result))
    return result


def run_all(trials: Sequence[Trial], jobs: int, keep: Path | None) -> dict[Trial, Result]:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        results = track(
            pool.map(partial(run, keep=keep), trials), total=len(trials), console=Console(stderr=True)
        )
        return dict(zip(trials, results, strict=True))
