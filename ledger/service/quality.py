"""How good a round's model is, by the metrics that suit its task."""

from typing import NamedTuple

from ledger.audit.inspection import metrics_from_loss
from ledger.payout.wording import MEASURES
from ledger.service.view import View


class Metric(NamedTuple):
    title: str
    text: str


def metrics_of(view: View, round_number: int) -> list[Metric]:
    """The first is the task's own."""
    figures, task = view.log.outlines[view.log.heights[round_number]], view.report.genesis.task
    loss, accuracy, measures = figures["loss"], figures["accuracy"], figures["measures"]
    found = [Metric(title, f"{measures[name]:.3f}") for name, title in MEASURES.items() if name in measures]
    found += [
        Metric("RMSE", f"{value:.3f}") if name == "rmse" else Metric(name, f"{value:.5g}")
        for name, value in metrics_from_loss(task, loss).items()
    ]
    if task.kind in ("classification", "next-word"):
        found.append(Metric("accuracy", f"{accuracy:.1%}"))
    return [*found, Metric("loss", f"{loss:.3f}")]
