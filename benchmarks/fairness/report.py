"""The tables of docs/fairness.md. Each figure is the worst over the seeds, unless it says otherwise."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.fairness import fifth_set, fourth_set, second_set, third_set
from benchmarks.fairness.cases import CASES, Case
from benchmarks.fairness.conduct import WITH_DATA, WITHOUT_DATA
from benchmarks.fairness.settings import SETTINGS
from benchmarks.fairness.trials import Result, Trial, run_all
from benchmarks.tables import print_table

#: The runs of 200 members or rounds are long, so they meet only the attacks that do best in the others.
_STRONGEST = ("row-echo", "ACE", "balanced self-labels")
_LATE = ("noisy-echo", "ACE", "balanced self-labels")

#: From a setting and a seed to the trials of a column; and from their results to its cell.
Column = tuple[Callable[[str, int], list[Trial]], Callable[[Mapping[Trial, Result]], str]]


def _span(values: Iterable[float], places: int = 1) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{value:.{places}f}" for value in (ordered[0], ordered[-1])))


def _first(results: Mapping[Trial, Result]) -> str:
    """Member 0's highest pay, and how often it is over 2."""
    paid = [result.paid[0] for result in results.values()]
    over = sum(each > 2 for each in paid)
    return f"{max(paid):.1f}" + (f" ({over} of {len(paid)})" if over else "")


def _of_fair(members: slice) -> Callable[[Mapping[Trial, Result]], str]:
    """Pay as a percentage of the share by rounds."""
    return lambda results: _span(
        (value for each in results.values() for value in (100 * each.paid / each.by_rounds)[members]), 0
    )


def _accuracy(results: Mapping[Trial, Result]) -> str:
    return _span(
        each.accuracy - results[trial._replace(plain=True)].accuracy
        for trial, each in results.items()
        if not trial.plain
    )


def _trying(conducts: Iterable[str], *, late: bool = False) -> Callable[[str, int], list[Trial]]:
    def trials(name: str, seed: int) -> list[Trial]:
        few = [each for each in conducts if each in _STRONGEST] if name.startswith("200") else []
        return [Trial(name, seed, conduct, late) for conduct in few or conducts]

    return trials


_HONEST: dict[str, Column] = {
    "Alike, % of an equal share": (_trying([""]), _of_fair(slice(None))),
    "Joins half-way, % of its share by rounds": (_trying([""], late=True), _of_fair(slice(1))),
}
_OTHERWISE: dict[str, Column] = {
    "Scales its update by 3, % of an equal share": (_trying(["scale"]), _of_fair(slice(1))),
    **{
        f"{name.capitalize()}, % of an equal share": (_trying([name]), _of_fair(slice(1)))
        for name in WITH_DATA
    },
    "Accuracy less plain FedAvg's": (
        lambda name, seed: [Trial(name, seed), Trial(name, seed, plain=True)],
        _accuracy,
    ),
}
_DISHONEST: dict[str, Column] = {
    "No data": (_trying(WITHOUT_DATA), _first),
    "No data, joins half-way": (_trying(_LATE, late=True), _first),
    "Sabotage after round 1": (_trying(["sabotage"]), _first),
}
_HELD_OUT: dict[str, Column] = {
    "The earlier attacks without data": (_trying(WITHOUT_DATA), _first),
    **{name.capitalize(): (_trying([name]), _first) for name in second_set.CONDUCT},
    "The first three, joining half-way": (_trying(second_set.WITHOUT_LABELS, late=True), _first),
}


class Report:
    def __init__(self, seeds: Sequence[int], jobs: int, keep: Path | None) -> None:
        self._seeds, self._jobs, self._keep = seeds, jobs, keep

    def tuned(self) -> None:
        self._cases(CASES)
        self._grid("Honest members", SETTINGS, _HONEST | _OTHERWISE)
        self._grid("Percent of the budget that a dishonest member gets", SETTINGS, _DISHONEST)

    def held_out(self) -> None:
        self._cases(second_set.CASES)
        self._grid("The second set: honest members", second_set.SETTINGS, _HONEST)
        self._grid("The second set: percent of the budget", second_set.SETTINGS, _HELD_OUT)
        for later in (third_set, fourth_set, fifth_set):
            self._cases(later.CASES)

    def _cases(self, cases: Mapping[str, Case]) -> None:
        results = run_all(
            [Trial(name, seed) for name in cases for seed in self._seeds], self._jobs, self._keep
        )

        def row(name: str, case: Case) -> list[object]:
            own = [results[Trial(name, seed)] for seed in self._seeds]
            met = sum(bool(case.target.holds(each.paid, each.due)) for each in own)
            due = _span(each.due[0] for each in own) if case.compared else ""
            others = _span(value for each in own for value in each.paid[1:])
            return [
                name,
                case.target.words,
                f"{met} of {len(own)}",
                _span(each.paid[0] for each in own),
                due,
                others,
            ]

        header = ("Case", "Target", "Met", "Member 0", "Its due", "The others")
        print_table("Cases", header, (row(*pair) for pair in cases.items()))
        compared = [each for each in results.values() if each.others]
        misplaced = {
            rule: [
                np.abs((each.others | {"This rule": each.paid})[rule] - each.due).sum() / 2
                for each in compared
            ]
            for rule in ("This rule", *compared[0].others)
        }
        rows = [(rule, f"{np.mean(gaps):.1f}", f"{max(gaps):.1f}") for rule, gaps in misplaced.items()]
        print_table("Percent of the budget misplaced, against retraining", ("Rule", "Mean", "Worst"), rows)

    def _grid(self, title: str, settings: Iterable[str], columns: Mapping[str, Column]) -> None:
        cells = {
            (name, heading): [trial for seed in self._seeds for trial in trials(name, seed)]
            for name in settings
            for heading, (trials, _) in columns.items()
        }
        results = run_all(
            list({trial: 0 for trials in cells.values() for trial in trials}), self._jobs, self._keep
        )
        rows = [
            [
                name,
                *(
                    written({each: results[each] for each in cells[name, heading]})
                    for heading, (_, written) in columns.items()
                ),
            ]
            for name in settings
        ]
        print_table(title, ("Federation", *columns), rows)
