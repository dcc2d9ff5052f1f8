"""The disk and the time that a run is likely to need, known before its first round."""

import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from contrib.merit.estimators.paired import ENUMERATE_UP_TO
from contrib.meter import Grid
from contrib.payout_rule import MEMORY
from contrib.scoring_rules import MAX_ENUMERATED, AnyScoring, EvidenceScoring
from fl_core.aggregation import Mixture
from fl_core.errors import InputError
from fl_core.training import DeviceSamples, Trainer
from fl_core.weights import Weights
from ledger.chain.run_rules import Rules
from ledger.round.setup import Setup

_PROBE_BATCHES, _PROBE_COALITIONS, _PROBE_SAMPLES = 8, 8, 128
#: The new model's pass, and one forwards and backwards for all the probes.
_FIRST_ORDER_PASSES = 4
#: Hashing, storing and aggregating, for each byte of an update.
_SECONDS_A_BYTE = 6e-9


def cells_a_round(rules: AnyScoring, players: int, samples: int) -> int:
    """A guess: it counts on no pruning, and on one pair for each shard."""
    if isinstance(rules, EvidenceScoring):
        return samples + samples * (players + MEMORY + 3) // rules.every
    every = 1 << min(players, MAX_ENUMERATED)
    coalitions = {
        "paired": every if players <= ENUMERATE_UP_TO else 2 * players,
        "exact": every,
        "screened": min(players + 2 + every // 16, every),
        "leave-one-out": players + 1,
        "none": 0,
    }.get(rules.estimator, min(rules.effort * players**2, every))
    return samples + samples * coalitions // rules.every


def bytes_needed(rules: Rules, rounds: int, players: int, model_bytes: int, samples: int) -> int:
    cells = cells_a_round(rules.scoring, players, samples)
    return rounds * ((players + 1) * (model_bytes + 4096) + 4 * cells + 2**15)


def require_room(folder: Path, needed: int) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"this run needs about {written_size(needed)}, and {existing} has {written_size(free)} free; "
            "use another --out, or fewer rounds or clients"
        )


def seconds_a_round(
    setup: Setup, rules: Rules, base: Weights, trainer: Trainer, data: DeviceSamples, counts: list[int]
) -> float:
    """From a few timed steps of training and scoring. `counts` are the invited members' sample counts."""
    few = min(_PROBE_BATCHES * rules.training.batch_size, len(data[1]))
    training = _timed(lambda: trainer.train(base, (data[0][:few], data[1][:few]), 0)) / few
    samples = np.arange(min(_PROBE_SAMPLES, len(setup.validation)))
    grid = Grid(Mixture(base, [base], np.ones((1, 2))), np.ones((_PROBE_COALITIONS, 1)), samples, ("loss",))
    scoring = _timed(lambda: setup.evaluator.cells([grid])) / grid.size
    setup.evaluator.rest()
    cells = cells_a_round(rules.scoring, len(counts), len(setup.validation))
    if isinstance(rules.scoring, EvidenceScoring) and rules.scoring.first_order:
        cells = _FIRST_ORDER_PASSES * len(setup.validation)
    return training * sum(counts) + scoring * cells + _SECONDS_A_BYTE * len(counts) * len(base.data)


def written_size(size: int) -> str:
    power = min(max(int(math.log10(max(size, 1)) // 3), 1), 5)
    return f"{size / 1000**power:.3g} {'kMGTP'[power - 1]}B"


def written_time(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{max(round(seconds / length), 2)} {name}"


def _timed(action: Callable[[], object]) -> float:
    action()  # the first call also chooses and loads kernels
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
