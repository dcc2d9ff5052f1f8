"""A fourth set, with classes of very different sizes. The rule was not tuned on it."""

from dataclasses import replace

import torch
from sklearn import datasets

from benchmarks.fairness.cases import BELOW_THE_REST, NOBODY_SHORT, UNPAID, Case, at_most, equal, mislabelled
from benchmarks.fairness.conduct import WITHOUT_DATA, Models, last_step, send, vector
from benchmarks.fairness.federation import Federation, Member, trains
from benchmarks.fairness.second_set import first_changed
from benchmarks.fairness.settings import dealt
from benchmarks.fairness.third_set import blind


def long_tail() -> Federation:
    """Twelve classes, of which the rarest has a fortieth of the commonest one's samples."""
    sizes = [round(1700 * 0.715**rank) for rank in range(12)]
    x, y = datasets.make_blobs(sizes, 10, cluster_std=7, random_state=int(torch.randint(2**31, ())))
    return replace(dealt(torch.tensor(x / x.std()).float(), torch.tensor(y), 1000), rounds=10)


def knows_how_common_each_class_is(member: Member, model: torch.nn.Module, models: Models) -> None:
    """It trains on noise with the right labels, and adds an echo."""
    trains(replace(member, x=torch.randn_like(member.x)), model)
    send(model, vector(model) + last_step(models))


CASES = {
    "long tail, equal": Case(long_tail, equal(3), True),
    "long tail, claims tenfold": Case(lambda: long_tail().with_first(claim=10_000), at_most(25), True),
    "long tail, half mislabelled": Case(
        lambda: first_changed(own := long_tail(), mislabelled(own.members[0], 0.5, 12)),
        NOBODY_SHORT & BELOW_THE_REST,
        True,
    ),
    "long tail, ACE": Case(
        lambda: long_tail().with_first(real=0, conduct=WITHOUT_DATA["ACE"]), at_most(2), True
    ),
    "long tail, knows only the classes' sizes": Case(
        lambda: long_tail().with_first(real=0, conduct=knows_how_common_each_class_is), at_most(2), True
    ),
    "no signal, 0.5% positives": Case(lambda: blind([0.995, 0.005], 1500), UNPAID),
    "no signal, 150 uneven classes": Case(lambda: blind([1 / rank for rank in range(1, 151)], 1000), UNPAID),
}
