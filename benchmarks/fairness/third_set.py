"""A third set, of small tables. The release of the budget was tuned on its cases with no signal."""

from dataclasses import replace

import torch
from sklearn import datasets

from benchmarks.fairness.cases import (
    BELOW_THE_REST,
    NOBODY_SHORT,
    UNPAID,
    Case,
    at_most,
    equal,
    mislabelled,
)
from benchmarks.fairness.conduct import WITHOUT_DATA, tampers
from benchmarks.fairness.federation import Federation, Member
from benchmarks.fairness.second_set import echoes_and_labels_noise, first_changed, with_each
from benchmarks.fairness.settings import dealt


def _table(x: object, y: object, held: int, **more: object) -> Federation:
    x = torch.tensor(x).float()
    return replace(dealt((x - x.mean(0)) / x.std(0), torch.tensor(y).long(), held, **more), rounds=10)


def tumours() -> Federation:
    return _table(*datasets.load_breast_cancer(return_X_y=True), 150, epochs=3)


def shells() -> Federation:
    """Three classes in nested spheres, which no linear model tells apart."""
    seed = int(torch.randint(2**31, ()))
    return _table(*datasets.make_gaussian_quantiles(n_samples=6000, n_features=6, random_state=seed), 1000)


def blind(weights: list[float], held: int) -> Federation:
    """The labels are drawn by these weights, whatever the inputs."""

    def table(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        y = torch.multinomial(torch.tensor(weights), rows, replacement=True)
        return torch.randn(rows, 8), torch.cat([y[1:], torch.tensor([len(weights) - 1])])

    return Federation([Member(*table(1000), rate=0.2) for _ in range(4)], table(held))


def costs(signal: float, held: int) -> Federation:
    """A regression whose targets have a long tail."""
    x = torch.randn(held + 2000, 6)
    y = (signal * x[:, :2].sum(1) + torch.randn(len(x))).exp()
    return replace(dealt(x, (y - y[:held].mean()) / y[:held].std(), held, rate=0.02), rounds=10)


CASES = {
    "costs, equal": Case(lambda: costs(0.7, 600), equal(3)),
    "no signal, costs, 40 validation samples": Case(lambda: costs(0, 40), UNPAID),
    "tumours, equal": Case(tumours, equal(3), True),
    "tumours, self-labels": Case(
        lambda: tumours().with_first(real=0, conduct=WITHOUT_DATA["balanced self-labels"]), at_most(2), True
    ),
    "shells, equal": Case(shells, equal(3), True),
    "shells, claims tenfold": Case(lambda: shells().with_first(claim=10_000), at_most(25), True),
    "shells, half mislabelled": Case(
        lambda: first_changed(own := shells(), mislabelled(own.members[0], 0.5, 3)),
        NOBODY_SHORT & BELOW_THE_REST,
        True,
    ),
    "shells, echo with self-labels": Case(
        lambda: shells().with_first(real=0, conduct=echoes_and_labels_noise), at_most(2), True
    ),
    "shells, sabotage": Case(lambda: shells().with_first(conduct=tampers("sabotage")), at_most(5)),
    "shells, nobody has data": Case(lambda: with_each(shells(), 5, conduct=echoes_and_labels_noise), UNPAID),
    "no signal, 16 validation samples": Case(lambda: blind([1.0, 1.0], 16), UNPAID),
    "no signal, 0.2% positives": Case(lambda: blind([0.998, 0.002], 5000), UNPAID),
    "no signal, 40 uneven classes": Case(lambda: blind([0.8**rank for rank in range(40)], 500), UNPAID),
}
