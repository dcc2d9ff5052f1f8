"""Everything that a payout report says, whichever format it is written in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from fractions import Fraction
from functools import cached_property
from statistics import median_high
from typing import Literal

from contrib.payout_rule import Explanation, PayoutRule
from fl_core.errors import InputError
from ledger.audit.objections import Dispute
from ledger.audit.verdict import Level
from ledger.chain.accounts import Accounts
from ledger.chain.blocks import Genesis
from ledger.chain.run_rules import PayoutRules

#: An open amount can still change. An unproven one cannot, but the audit lacked more than the seal.
State = Literal["settled", "open", "unproven"]
#: The period that a report pays: one, all of them, or whichever is safe without being asked for.
Choice = int | Literal["all"] | None


@dataclass
class Conduct:
    """A member's rounds: those that counted, and the round and reason of each that went otherwise."""

    admitted: int = 0
    #: How many of those were in a round that was scored.
    scored: int = 0
    absences: list[tuple[int, str]] = field(default_factory=list)
    rejections: list[tuple[int, str]] = field(default_factory=list)
    #: The round, and the part of the update that the norm bound left.
    clipped: list[tuple[int, float]] = field(default_factory=list)
    #: The round, and the part of a full round's work that the update's effect earned.
    slight: list[tuple[int, float]] = field(default_factory=list)
    #: The round after which each change of membership came, and the change.
    changes: list[tuple[int, str]] = field(default_factory=list)

    def copy(self) -> "Conduct":
        lists = self.absences[:], self.rejections[:], self.clipped[:], self.slight[:], self.changes[:]
        return Conduct(self.admitted, self.scored, *lists)

    @property
    def invited(self) -> int:
        return self.admitted + len(self.absences) + len(self.rejections)


@dataclass(frozen=True)
class Payee:
    id: str
    key: str
    #: The sample count that it is enrolled with.
    samples: int
    share: float
    #: The half-width of the share's 95% interval.
    margin: float
    #: Over the whole run so far, in any state. What to pay is in the report's lines.
    amount_minor: int
    shapley_share: float
    fedcm_share: float
    #: What the Shapley share comes from, as the payout rule tells it.
    explanation: Explanation
    conduct: Conduct


@dataclass(frozen=True)
class Period:
    number: int
    rounds: range
    state: State
    #: By member. One that gets nothing is left out.
    amounts: Mapping[str, int]
    #: A time by which the witnesses' quorum had cosigned its end, if genesis names witnesses.
    witnessed: datetime | None = None

    @property
    def total_minor(self) -> int:
        return sum(self.amounts.values())


@dataclass(frozen=True)
class Line:
    """One payment. Unless it is to be paid it has no reference and no amount, so nobody can pay it."""

    #: The same in every report on this ledger, so that a second payment can be spotted.
    reference: str
    period: int
    id: str
    amount_minor: int
    #: Its period's state, or `overview` for a settled period that was not asked for.
    kind: State | Literal["overview"]
    #: What a line that is not to be paid comes to.
    pending_minor: int = 0


@dataclass(frozen=True)
class Standing:
    """How the model and the members stood after one round."""

    accounts: Accounts
    loss: float
    #: The share of samples judged right, which any task has.
    accuracy: float
    #: The task's own metrics, such as `auc`, each from 0 to 1.
    measures: Mapping[str, float]

    @property
    def round(self) -> int:
        return self.accounts.rounds

    @cached_property
    def shares(self) -> dict[str, float]:
        return _floats(self.accounts.shares())

    @cached_property
    def shapley(self) -> dict[str, float]:
        return _floats(self.accounts.by_shapley())

    @cached_property
    def fedcm(self) -> dict[str, float]:
        return _floats(self.accounts.by_fedcm())


def _floats(shares: dict[str, Fraction]) -> dict[str, float]:
    return {name: float(share) for name, share in shares.items()}


@dataclass(frozen=True)
class Report:
    genesis: Genesis
    rule: PayoutRule
    ledger: str
    checkpoint: str
    level: Level
    #: Whether the audit found nothing amiss or missing, other than the seal.
    sound: bool
    sealed: bool
    #: The first round in which training diverged.
    diverged: int | None
    rounds: int
    #: The rounds over which the budget is released: fewer than genesis says, if patience ran out.
    planned: int
    payees: list[Payee]
    periods: list[Period]
    unallocated_minor: int
    #: Evenly spaced rounds, as many as a chart can show, with the first and the last among them.
    history: list[Standing]
    objections: list[Dispute]
    chosen: Choice = None

    def of_period(self, chosen: Choice) -> "Report":
        """The report that pays that period, or `"all"`."""
        if chosen not in (None, "all", *range(1, len(self.periods) + 1)):
            known = f"periods 1 to {len(self.periods)}" if len(self.periods) > 1 else "only period 1"
            raise InputError(f"there is no period {chosen}; this ledger has {known}")
        return replace(self, chosen=chosen)

    def with_times(self, times: Mapping[int, datetime]) -> "Report":
        """When each period was witnessed, which signed checkpoints show and no block does."""
        return replace(
            self, periods=[replace(each, witnessed=times.get(each.number)) for each in self.periods]
        )

    @property
    def times(self) -> dict[int, datetime]:
        return {each.number: each.witnessed for each in self.periods if each.witnessed}

    @property
    def has_instalments(self) -> bool:
        """Also in a run that ended early after one period, which may have been paid before the seal."""
        return 0 < self.money.period < self.genesis.rules.rounds

    @property
    def is_overview(self) -> bool:
        """No report knows what was paid already, so one of several periods is paid only if asked for."""
        has_settled = any(period.state == "settled" and period.amounts for period in self.periods)
        return self.chosen is None and self.has_instalments and has_settled

    @property
    def is_of_one_period(self) -> bool:
        return isinstance(self.chosen, int)

    @cached_property
    def listed_periods(self) -> list[Period]:
        return [each for each in self.periods if not self.is_of_one_period or each.number == self.chosen]

    @cached_property
    def lines(self) -> list[Line]:
        """A member that is owed nothing at all has a line of zero in the last period."""
        lines = [
            self._line(period, payee.id)
            for period in self.listed_periods
            for payee in self.payees
            if payee.id in period.amounts or (period is self.periods[-1] and not payee.amount_minor)
        ]
        return lines or [self._line(self.listed_periods[-1], payee.id) for payee in self.payees]

    def _line(self, period: Period, name: str) -> Line:
        amount = period.amounts.get(name, 0)
        if period.state == "settled" and not self.is_overview:
            return Line(self.reference(period.number, name), period.number, name, amount, "settled")
        return Line(
            "", period.number, name, 0, "overview" if period.state == "settled" else period.state, amount
        )

    @property
    def prefix(self) -> str:
        """Of every reference on this ledger."""
        return f"FL-{self.ledger[:16].upper()}"

    def reference(self, period: int, name: str) -> str:
        return f"{self.prefix}-{period}-{self.numbers[name]}"

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each member's place in the order of enrolment."""
        return {payee.id: number for number, payee in enumerate(self.payees, 1)}

    @property
    def money(self) -> PayoutRules:
        return self.genesis.rules.payout

    @property
    def provisional(self) -> bool:
        return not (self.sound and self.sealed)

    @property
    def status(self) -> str:
        return "PROVISIONAL" if self.provisional else "VERIFIED"

    @cached_property
    def pot_names(self) -> list[str]:
        """None are named in a chain of format 2."""
        return self.genesis.task.pot_names

    @property
    def has_shapley(self) -> bool:
        return self.rule.has_shapley

    @property
    def has_classes(self) -> bool:
        """Whether credit can be told apart by class."""
        return self.has_shapley and len(self.pot_names) > 1

    @cached_property
    def has_ranges(self) -> bool:
        """Whether pay follows ranges of evidence."""
        return self.money.basis == "shapley" and any(payee.explanation.range for payee in self.payees)

    @cached_property
    def contributors(self) -> int:
        """How many members have had an update admitted."""
        return sum(payee.conduct.admitted > 0 for payee in self.payees)

    @property
    def final_objectors(self) -> list[int]:
        """The numbers of the members that object in their countersignatures, which no block holds."""
        return sorted({self.numbers[one.member] for one in self.objections if one.block is None})

    @cached_property
    def median_samples(self) -> int:
        return median_high(payee.samples for payee in self.payees)

    @property
    def released_minor(self) -> int:
        return self.money.budget_minor * self.rounds // self.planned

    @cached_property
    def ranking(self) -> list[Payee]:
        return sorted(self.payees, key=lambda payee: -payee.share)

    @cached_property
    def payable(self) -> list[Line]:
        return [line for line in self.lines if line.kind == "settled"]

    @cached_property
    def pending(self) -> list[Line]:
        return [line for line in self.lines if line.kind in ("open", "unproven")]

    @cached_property
    def lines_by_id(self) -> dict[str, list[Line]]:
        lines: dict[str, list[Line]] = {payee.id: [] for payee in self.payees}
        for line in self.lines:
            lines[line.id].append(line)
        return lines

    @cached_property
    def payees_by_id(self) -> dict[str, Payee]:
        return {payee.id: payee for payee in self.payees}

    def amount(self, minor: int) -> str:
        return self.money.grouped(minor)
