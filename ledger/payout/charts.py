"""The geometry of the charts, for the report and the explorer. The templates draw it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ledger.audit.inspection import metrics_from_loss
from ledger.payout.report import Payee, Report
from ledger.payout.wording import MEASURES

#: How many members get a colour of their own; the style sheet has the palette.
COLOURS = 8
_INK = COLOURS + 1
_MOST_LINES = 40
_MEMBERS_ACROSS = 7
_SHADES = 8


@dataclass(frozen=True)
class Axis:
    """From zero to a round number."""

    top: float
    step: float
    percent: bool

    @classmethod
    def reaching(cls, highest: float, *, percent: bool = True, steps: int = 5) -> "Axis":
        highest = highest or 1
        step = _step(highest / steps)
        return cls(math.ceil(highest / step) * step, step, percent)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each tick's place from 0 to 1, and its label."""
        values = [index * self.step for index in range(round(self.top / self.step) + 1)]
        return [(value / self.top, self.label(value)) for value in values]

    def across(self, value: float) -> str:
        """Its place, as a percentage of a drawing's width."""
        return f"{100 * min(max(value / self.top, 0), 1):.2f}%"

    def label(self, value: float) -> str:
        return f"{100 * value:.3g}%" if self.percent else f"{value:.3g}"


@dataclass(frozen=True)
class Series:
    name: str
    #: From 1 up, or 0 for grey.
    colour: int
    values: Sequence[float]
    #: A pattern of the style sheet's, or 0 for a solid line.
    dashes: int = 0


@dataclass(frozen=True)
class Plot:
    """Lines over the rounds."""

    rounds: Sequence[int]
    series: Sequence[Series]
    axis: Axis
    #: How many more members there are than lines.
    left_out: int = 0

    @classmethod
    def of(cls, report: Report, series: Sequence[Series], *, percent: bool = True) -> "Plot":
        highest = max((value for line in series for value in line.values), default=0)
        return cls([each.round for each in report.history], series, Axis.reaching(highest, percent=percent))

    def place(self, round_number: int) -> float:
        return (round_number - 1) / (self.rounds[-1] - 1) if len(self.rounds) > 1 else 0.5

    @property
    def round_ticks(self) -> list[int]:
        step = max(round(_step(self.rounds[-1] / 7)), 1)
        return sorted({1, *range(step, self.rounds[-1] + 1, step)})

    def points(self, line: Series, width: int, height: int) -> str:
        return " ".join(
            f"{width * self.place(number):.1f},{height * (1 - value / self.axis.top):.1f}"
            for number, value in zip(self.rounds, line.values, strict=True)
        )


def _step(least: float) -> float:
    """The smallest of 1, 2, 5, 10, 20 and so on, times any power of ten, that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def colours(report: Report) -> dict[str, int]:
    """The members with the largest shares get a colour each, in order of enrolment."""
    largest = {payee.id for payee in report.ranking[:COLOURS]}
    palette = iter(range(1, COLOURS + 1))
    return {payee.id: next(palette) if payee.id in largest else 0 for payee in report.payees}


def share_axis(report: Report) -> Axis:
    return Axis.reaching(max(min(payee.share + payee.margin, 1) for payee in report.payees))


def range_axis(report: Report) -> Axis:
    ranges = filter(None, (payee.explanation.range for payee in report.payees))
    return Axis.reaching(min(max((max(each.high, each.claim) for each in ranges), default=0), 1), steps=4)


def standings(report: Report) -> Plot:
    """The running shares of the members who lead now."""
    colour = colours(report)
    series = [
        Series(payee.id, colour[payee.id], [each.shares.get(payee.id, 0) for each in report.history])
        for payee in report.ranking[:_MOST_LINES]
    ]
    return replace(Plot.of(report, series), left_out=len(report.payees) - len(series))


def quality(report: Report) -> Plot:
    """The task's own metrics, or else the loss. The colours are the members', so these differ by dashes."""
    kind, history = report.genesis.task.kind, report.history
    lines = {
        label: [each.measures.get(name, 0) for each in history]
        for name, label in MEASURES.items()
        if any(name in each.measures for each in history)
    }
    percent = kind == "classification" and not lines
    if kind == "classification":
        lines["Validation accuracy"] = [each.accuracy for each in history]
    for each in history:
        for name, value in metrics_from_loss(report.genesis.task, each.loss).items():
            lines.setdefault(f"Validation {'RMSE' if name == 'rmse' else name}", []).append(value)
    lines = lines or {"Validation loss": [each.loss for each in history]}
    series = [Series(label, _INK, values, dashes) for dashes, (label, values) in enumerate(lines.items())]
    return Plot.of(report, series, percent=percent)


def scores(report: Report, payee: Payee) -> Plot:
    """One member's running share by each score."""
    shapley = Series("Shapley", 1, [each.shapley.get(payee.id, 0) for each in report.history])
    fedcm = Series("FedCM", 2, [each.fedcm.get(payee.id, 0) for each in report.history])
    return Plot.of(report, [shapley, fedcm] if report.has_shapley else [fedcm])


def pot_parts(payees: Sequence[Payee]) -> list[list[tuple[float, int]]]:
    """[member][pot]: the member's part of that pot, and its shade, which depends on nothing else."""
    parts = [each.explanation.figures["by_pot"] for each in payees]
    return [[(part, round(_SHADES * math.sqrt(part))) for part in row] for row in parts]


def member_pages(payees: Sequence[Payee]) -> list[Sequence[Payee]]:
    """The members in even groups, each few enough to be the columns of a sheet of paper."""
    across = math.ceil(len(payees) / math.ceil(len(payees) / _MEMBERS_ACROSS)) if payees else 1
    return [payees[start : start + across] for start in range(0, len(payees), across)]
