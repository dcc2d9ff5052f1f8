"""From recorded scores to money. Settlements and seals are made, and checked, with this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import floor
from typing import NamedTuple

import numpy as np

from contrib import fedcm
from contrib.shares import POTS, share_errors, split
from fl_core.exact import Floats
from ledger.chain.blocks import Payment, Round
from ledger.chain.rules import Rules


class Account(NamedTuple):
    """A member's running scores, from its first admitted update on."""

    #: The sum of its rows of scores, and of its Shapley values' squared errors.
    totals: list[int]
    variances: list[int]
    impact: int


@dataclass
class Accounts:
    rules: Rules
    scores: dict[str, Account] = field(default_factory=dict)
    paid: dict[str, int] = field(default_factory=dict)
    rounds: int = 0
    periods: int = 0
    settled_round: int = 0

    def credit(self, block: Round) -> None:
        for entry in block.scores:
            totals, variances = entry.row, [error * error for error in entry.errors]
            if old := self.scores.get(entry.member):
                totals, variances = added(old.totals, totals), added(old.variances, variances)
            self.scores[entry.member] = Account(totals, variances, entry.fedcm)
        self.rounds = block.round

    @property
    def earned(self) -> int:
        return sum(value for account in self.scores.values() for value in account.totals[POTS] if value > 0)

    @property
    def due(self) -> bool:
        """Whether the next block must be a settlement."""
        closes = (
            self.rounds == self.rules.rounds
            or self.rounds % (self.rules.payout.period or self.rules.rounds) == 0
        )
        return closes and self.settled_round < self.rounds

    def totals(self) -> Floats:
        """A row for each member in `scores`, as `contrib.shares.split` takes it."""
        rows = [account.totals for account in self.scores.values()]
        return np.array(rows, np.float64) if rows else np.zeros((0, POTS.start))

    def by_shapley(self) -> dict[str, Fraction]:
        result = split(self.totals())
        return self._fractions(result.parts.tolist(), result.earned)

    def by_fedcm(self) -> dict[str, Fraction]:
        impacts = [account.impact for account in self.scores.values()]
        return self._fractions(fedcm.contributions(impacts), any(impacts))

    def _fractions(self, parts: Sequence[float], earned: float) -> dict[str, Fraction]:
        unit = Fraction(earned) / (sum(map(Fraction, parts)) or 1)
        return {name: unit * Fraction(part) for name, part in zip(self.scores, parts, strict=True)}

    def shares(self) -> dict[str, Fraction]:
        """Each member's running share of the budget, the base fee included."""
        fee = Fraction(self.rules.payout.base_fee)
        basis = self.by_shapley() if self.rules.payout.basis == "shapley" else self.by_fedcm()
        return {name: fee / len(self.scores) + (1 - fee) * part for name, part in basis.items()}

    def share_errors(self) -> dict[str, float]:
        variances = np.array([account.variances for account in self.scores.values()], np.float64)
        scale = float(1 - self.rules.payout.base_fee) if self.rules.payout.basis == "shapley" else 0.0
        errors = scale * share_errors(self.totals(), np.sqrt(variances))
        return dict(zip(self.scores, errors.tolist(), strict=True))

    def instalment(self) -> tuple[Payment, ...]:
        """What to pay now, by name.

        The budget is released in proportion to the rounds played. What is released and not yet paid goes to
        those who are behind their running share, in proportion to how far behind they are.
        """
        released = Fraction(self.rules.payout.budget_minor * self.rounds, self.rules.rounds)
        targets = {name: released * share for name, share in self.shares().items()}
        available = floor(sum(targets.values())) - sum(self.paid.values())
        behind = {name: target - self.paid.get(name, 0) for name, target in targets.items()}
        amounts = apportion(max(available, 0), {name: gap for name, gap in behind.items() if gap > 0})
        return _payments(amounts)

    def settle(self, payments: tuple[Payment, ...]) -> None:
        for payment in payments:
            self.paid[payment.member] = self.paid.get(payment.member, 0) + payment.amount
        self.periods += 1
        self.settled_round = self.rounds

    def closing(self) -> tuple[tuple[Payment, ...], int]:
        """Everyone's total if the run ended now, and what would be left of the budget."""
        totals = dict(self.paid)
        for payment in self.instalment() if self.settled_round < self.rounds else ():
            totals[payment.member] = totals.get(payment.member, 0) + payment.amount
        return _payments(totals), self.rules.payout.budget_minor - sum(totals.values())


def added(one: Sequence[int], other: Sequence[int]) -> list[int]:
    """In Python's integers, which a hostile ledger cannot overflow."""
    return [left + right for left, right in zip(one, other, strict=True)]


def apportion(amount: int, weights: Mapping[str, Fraction]) -> dict[str, int]:
    """Largest remainders. Equal remainders go in order of name."""
    whole = sum(weights.values())
    quotas = {name: amount * weight / whole for name, weight in weights.items()}
    amounts = {name: floor(quota) for name, quota in quotas.items()}
    by_remainder = sorted(quotas, key=lambda name: (amounts[name] - quotas[name], name))
    for name in by_remainder[: amount - sum(amounts.values())]:
        amounts[name] += 1
    return amounts


def _payments(amounts: Mapping[str, int]) -> tuple[Payment, ...]:
    return tuple(Payment(member=name, amount=amount) for name, amount in sorted(amounts.items()) if amount)
