"""The geometry of the report's charts. The templates draw it as SVG."""

import math
from dataclasses import dataclass

from ledger.payout.report import Report

#: Okabe and Ito's palette, which colour-blind readers can tell apart, and two more.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#8c510a",
    "#6a3d9a",
    "#999933",
)
OTHERS = "#b8bec6"


@dataclass(frozen=True)
class Axis:
    """From zero to a round number."""

    top: float
    step: float

    @classmethod
    def reaching(cls, highest: float) -> "Axis":
        highest = max(highest, 1e-4)
        power = 10.0 ** math.floor(math.log10(highest / 5))
        step = next(factor * power for factor in (1, 2, 5, 10) if highest / (factor * power) <= 6)
        return cls(math.ceil(highest / step) * step, step)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each tick's place from 0 to 1, and its label."""
        values = [index * self.step for index in range(round(self.top / self.step) + 1)]
        return [(value / self.top, f"{100 * value:.4g}%") for value in values]


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    #: From 0 to 1 on both axes.
    points: list[tuple[float, float]]


def colours(report: Report) -> dict[str, str]:
    """The members with the largest shares get a colour each."""
    largest = {payee.id for payee in sorted(report.payees, key=lambda payee: -payee.share)[: len(COLOURS)]}
    palette = iter(COLOURS)
    return {payee.id: next(palette) if payee.id in largest else OTHERS for payee in report.payees}


def share_axis(report: Report) -> Axis:
    return Axis.reaching(max(payee.share + payee.margin for payee in report.payees))


def standings(report: Report) -> tuple[Axis, list[Series]]:
    """Each member's running share by round; the coloured lines come last, to be drawn on top."""
    shares = [(_place(report, accounts.rounds), accounts.shares()) for accounts, _ in report.history]
    axis = Axis.reaching(max((float(share) for _, row in shares for share in row.values()), default=0))
    series = [
        Series(name, colour, [(place, float(row.get(name, 0)) / axis.top) for place, row in shares])
        for name, colour in colours(report).items()
    ]
    return axis, sorted(series, key=lambda line: line.colour != OTHERS)


def round_ticks(report: Report) -> list[tuple[float, int]]:
    return [
        (_place(report, number), number)
        for number in range(1, report.rounds + 1, -(-report.rounds // 12) or 1)
    ]


def pot_parts(report: Report) -> list[list[float]]:
    """[member][pot]: the member's part of that pot."""
    wholes = [math.fsum(column) for column in zip(*(payee.by_pot for payee in report.payees), strict=True)]
    return [
        [part / (whole or 1) for part, whole in zip(payee.by_pot, wholes, strict=True)]
        for payee in report.payees
    ]


def _place(report: Report, round_number: int) -> float:
    return (round_number - 1) / max(report.rounds - 1, 1)
