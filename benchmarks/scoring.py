"""Whole rounds of scoring: every side on the same updates, with its time, its cells and its error."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from benchmarks.lookup import Lookup
from benchmarks.runs import Run, trained
from benchmarks.tables import duration, print_table, times
from benchmarks.workloads import Workloads, fastest
from contrib.meter import Grid, Meter
from fl_core.exact import Floats
from ledger.round.measurements import Recorder

_PARTITIONS = {"sdss": "equal", "ddss": "skewed"}
_SPEED = ("Model", "Data", "Plain", "Ours", "Ratio")

Row = Sequence[object]


def papers_game(loads: Workloads, models: Sequence[str]) -> None:
    header = (*_SPEED, "Fewer cells", "Cosine distance")
    rows = ((*case, *contest.screened()) for case, contest in _contests(loads, models, 5))
    print_table("The papers' game, 5 clients", header, rows)
    gtg = ("GTG's time over ours", "On our evaluator", "GTG's fewer cells", "GTG's distance")
    gtg += ("shapiq's best", "Its time over ours")
    rows = (
        (*case, *contest.screened(), *contest.gtg(), *contest.shapiq())
        for case, contest in _contests(loads, models, 10)
    )
    print_table("The papers' game, 10 clients", (*header, *gtg), rows)


def _contests(loads: Workloads, models: Sequence[str], clients: int) -> Iterator[tuple[Row, "Contest"]]:
    for model, (partition, data) in product(models, _PARTITIONS.items()):
        with trained(loads.keys(model, clients, partition=partition)) as played:
            yield (model, data), Contest(loads, played)


class Contest:
    """Times are for one round, averaged over the run. Errors are those of the whole run's totals."""

    def __init__(self, loads: Workloads, played: Run) -> None:
        self._loads, self._run = loads, played
        self._plain, self._evaluator = loads.plain(played), played.setup.evaluator
        self._samples = len(played.setup.validation)
        self._lookup = Lookup(
            self._evaluator, [each.facts.aggregate for each in played.rounds], self._samples
        )

    def screened(self) -> Iterator[object]:
        """The plain loop runs every coalition."""
        self._screened_seconds, cells = self._timed("screened", self._evaluator)
        self._plain_seconds = self._loads.plain_seconds(self._run)
        yield from _speed(self._plain_seconds, self._screened_seconds)
        yield self._saving(cells)
        yield f"{self._distance('screened'):.1e}"

    def gtg(self) -> Iterator[object]:
        for meter in (self._plain, self._evaluator):
            seconds, cells = self._timed("gtg", meter)
            yield times(seconds / self._screened_seconds)
        yield self._saving(cells)
        yield f"{self._distance('gtg'):.1e}"

    def shapiq(self) -> Iterator[object]:
        """The least budget that matches our distance. Its coalitions cost what the plain loop's do."""
        from benchmarks import shapiq_peer  # it takes seconds to load, and only this part needs it

        players, everything = len(self._run.chain.roster.seats), np.arange(self._samples)
        inside = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(float)
        tables = [
            self._lookup.cells([Grid(each.facts.aggregate.mixture, inside, everything, ("judge",))])[0][
                0
            ].mean(1)
            for each in self._run.rounds
        ]
        name, budget = shapiq_peer.cheapest(np.array(tables), self._distance("screened"))
        yield f"{name}, {budget} coalitions"
        yield times(self._plain_seconds * budget / 2**players / self._screened_seconds)

    def _timed(self, estimator: str, meter: Meter) -> tuple[float, float]:
        """A round's seconds and cells."""

        def count() -> int:
            self._run.value(recorder := Recorder(meter), estimator)
            return recorder.cell_count

        seconds, cells = fastest(count)
        return seconds / len(self._run.rounds), cells / len(self._run.rounds)

    def _saving(self, cells: float) -> str:
        """Of the coalitions' cells. The new model is run either way."""
        return times(2 ** len(self._run.chain.roster.seats) * self._samples / max(cells - self._samples, 1))

    def _distance(self, estimator: str) -> float:
        """The mean over five trials."""

        def direction(estimator: str, trial: int) -> Floats:
            values = self._run.value(self._lookup, estimator, trial)
            return values / (np.linalg.norm(values) or 1)

        truth = direction("exact", 0)
        return float(np.mean([1 - truth @ direction(estimator, trial) for trial in range(5)]))


def _speed(plain: float, ours: float) -> Row:
    return duration(plain), duration(ours), times(plain / ours)
