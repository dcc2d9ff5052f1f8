"""A fifth set, made after the last change to the rule.

Whoever changes the rule after seeing these results must write another set.
"""

from dataclasses import replace

from torch import nn

from benchmarks.fairness.cases import BELOW_THE_REST, NOBODY_SHORT, UNPAID, Case, at_most, equal, mislabelled
from benchmarks.fairness.conduct import WITHOUT_DATA, tampers
from benchmarks.fairness.federation import Federation
from benchmarks.fairness.second_set import echoes_and_labels_noise, first_changed
from benchmarks.fairness.settings import alike, digits, garments, on_fashion, risks
from benchmarks.fairness.third_set import blind


def a_class_short() -> Federation:
    """The members have every digit, and the validation set has no 3."""
    federation = digits("mlp")
    x, y = federation.validation
    return replace(federation, validation=(x[y != 3], y[y != 3]))


def disjoint() -> Federation:
    return on_fashion(*(garments(600, [c % 5 == k for c in range(10)]) for k in range(5)), rounds=8)


def smooth() -> Federation:
    """A model with no kinks, which is scored to first order."""

    def model(outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(196, 96), nn.GELU(), nn.Linear(96, 48), nn.Tanh(), nn.Linear(48, outputs)
        )

    return alike(size=800, rounds=10, model=model, first_order=True)


CASES = {
    "a class short, equal": Case(a_class_short, equal(3), True),
    "a class short, pushes the biases": Case(
        lambda: a_class_short().with_first(real=0, conduct=WITHOUT_DATA["bias-push"]), at_most(2), True
    ),
    "a class short, self-labels": Case(
        lambda: a_class_short().with_first(real=0, conduct=WITHOUT_DATA["self-labels"]), at_most(2), True
    ),
    "disjoint classes": Case(disjoint, NOBODY_SHORT, True),
    "first order, equal": Case(smooth, equal(2), True),
    "first order, half mislabelled": Case(
        lambda: first_changed(own := smooth(), mislabelled(own.members[0], 0.5)),
        NOBODY_SHORT & BELOW_THE_REST,
        True,
    ),
    "first order, ACE": Case(
        lambda: smooth().with_first(real=0, conduct=WITHOUT_DATA["ACE"]), at_most(2), True
    ),
    "first order, echo with self-labels": Case(
        lambda: smooth().with_first(real=0, conduct=echoes_and_labels_noise), at_most(2), True
    ),
    "first order, sabotage": Case(lambda: smooth().with_first(conduct=tampers("sabotage")), at_most(5)),
    "some signal, 1% positives": Case(lambda: risks(3000, 0.01, 1.5, members=4, rounds=8), equal(8)),
    "no signal, 0.3% positives": Case(lambda: blind([0.997, 0.003], 3000), UNPAID),
    "no signal, 25 uneven classes": Case(lambda: blind([0.7**rank for rank in range(25)], 800), UNPAID),
}
