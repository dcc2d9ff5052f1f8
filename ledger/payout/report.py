"""Everything that a payout report says, gathered while the ledger is verified."""

import copy
from collections import defaultdict
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from contrib.rules import SCORE_UNIT
from ledger.audit.verdict import Anchors, Audit, Level, Scope
from ledger.audit.verify import Progress, verify
from ledger.chain import keys
from ledger.chain.accounts import Accounts
from ledger.chain.blocks import Block, Genesis, Membership, Round, Settlement
from ledger.chain.rules import PayoutRules
from ledger.chain.state import Chain

_CHART_POINTS = 100


@dataclass
class Conduct:
    """A member's rounds: those that counted, and the round and reason of each that went otherwise."""

    admitted: int = 0
    absences: list[tuple[int, str]] = field(default_factory=list)
    rejections: list[tuple[int, str]] = field(default_factory=list)
    #: The round, and the part of the update that the norm bound left.
    clipped: list[tuple[int, float]] = field(default_factory=list)
    #: The round after which each change of membership came, and the change.
    changes: list[tuple[int, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Payee:
    id: str
    key: str
    share: float
    #: The half-width of the share's 95% interval.
    margin: float
    amount_minor: int
    shapley_share: float
    fedcm_share: float
    #: The part of the Shapley share that comes from each pot.
    by_pot: list[float]
    conduct: Conduct


@dataclass(frozen=True)
class Line:
    """One payment. Its reference is the same in every report on this ledger, so it cannot be paid twice."""

    reference: str
    period: int
    id: str
    amount_minor: int
    #: False while the period is open, and the amount can still change.
    settled: bool


@dataclass(frozen=True)
class Report:
    genesis: Genesis
    ledger: str
    checkpoint: str
    level: Level
    provisional: bool
    sealed: bool
    rounds: int
    payees: list[Payee]
    lines: list[Line]
    unallocated_minor: int
    #: The accounts and the model's accuracy after each of up to about a hundred rounds.
    history: list[tuple[Accounts, float]]

    @property
    def money(self) -> PayoutRules:
        return self.genesis.rules.payout

    @property
    def status(self) -> str:
        return "PROVISIONAL" if self.provisional else "VERIFIED"

    @property
    def pot_names(self) -> list[str]:
        task = self.genesis.task
        pairs = list(zip(task.classes, task.pots, strict=True))
        return [
            " + ".join(name for name, its in pairs if its == pot) for pot in range(self.genesis.pot_count)
        ]

    @cached_property
    def payees_by_id(self) -> dict[str, Payee]:
        return {payee.id: payee for payee in self.payees}

    def amount(self, minor: int) -> str:
        return self.money.written(minor)


class Collector:
    """An observer for `verify`. With `size`, it reports on the ledger as it stood at that many blocks."""

    def __init__(self, size: int | None = None) -> None:
        self._size = size
        self.chain: Chain | None = None
        self._conduct: defaultdict[str, Conduct] = defaultdict(Conduct)
        self._settlements: list[Settlement] = []
        self._history: list[tuple[Accounts, float]] = []

    def __call__(self, chain: Chain, block: Block) -> None:
        if self._size is not None and chain.size > self._size:
            return
        self.chain = copy.deepcopy(chain) if chain.size == self._size else chain
        if isinstance(block, Settlement):
            self._settlements.append(block)
        elif isinstance(block, Membership):
            self._conduct[block.change.member].changes.append((chain.rounds, block.change.action))
        elif isinstance(block, Round):
            self._note(chain, block)

    def _note(self, chain: Chain, block: Round) -> None:
        for absence in block.absent:
            self._conduct[absence.member].absences.append((block.round, absence.reason))
        for update in block.updates:
            if update.rejected:
                self._conduct[update.member].rejections.append((block.round, update.rejected))
        for entry in block.scores:
            self._conduct[entry.member].admitted += 1
            if entry.kept < SCORE_UNIT:
                self._conduct[entry.member].clipped.append((block.round, entry.kept / SCORE_UNIT))
        planned = chain.genesis.rules.rounds
        if (planned - block.round) % -(-planned // _CHART_POINTS) == 0:
            scores = {name: replace(account) for name, account in chain.accounts.scores.items()}
            accuracy = block.metrics.correct / chain.genesis.validation.samples
            self._history.append((replace(chain.accounts, scores=scores), accuracy))

    def report(self, level: Level, provisional: bool) -> Report:
        chain = self.chain
        assert chain is not None
        totals, unallocated = chain.accounts.closing()
        owed = {payment.member: payment.amount for payment in totals}
        return Report(
            chain.genesis,
            chain.id.hex(),
            str(chain.checkpoint),
            level,
            provisional,
            chain.sealed,
            chain.rounds,
            self._payees(chain, owed),
            self._lines(chain, owed),
            unallocated,
            self._history,
        )

    def _payees(self, chain: Chain, owed: dict[str, int]) -> list[Payee]:
        accounts, nothing = chain.accounts, [Fraction(0)] * chain.genesis.pot_count
        shares, errors, by_pot = accounts.shares(), accounts.share_errors(), accounts.by_shapley().by_pot()
        fedcm = accounts.by_fedcm().fractions()
        return [
            Payee(
                name,
                keys.fingerprint(seat.key),
                float(shares.get(name, 0)),
                1.96 * errors.get(name, 0),
                owed.get(name, 0),
                float(sum(by_pot.get(name, nothing))),
                float(fedcm.get(name, 0)),
                [float(part) for part in by_pot.get(name, nothing)],
                self._conduct[name],
            )
            for name, seat in chain.roster.seats.items()
        ]

    def _lines(self, chain: Chain, owed: dict[str, int]) -> list[Line]:
        """A member who is owed nothing at all has a line of zero in the last period."""
        accounts = chain.accounts
        periods = [{paid.member: paid.amount for paid in block.payments} for block in self._settlements]
        if accounts.settled_round < accounts.rounds or not periods:
            periods.append({name: amount - accounts.paid.get(name, 0) for name, amount in owed.items()})
        return [
            Line(
                f"FL-{chain.id[:8].hex().upper()}-{period}-{number}",
                period,
                name,
                amounts.get(name, 0),
                period <= accounts.periods or chain.sealed,
            )
            for period, amounts in enumerate(periods, 1)
            for number, name in enumerate(chain.roster.seats, 1)
            if amounts.get(name) or (period == len(periods) and name not in owed)
        ]


def payout(
    location: str | Path,
    anchors: Anchors | None = None,
    scope: Scope | None = None,
    *,
    progress: Progress = lambda _done, _rounds: None,
) -> tuple[Audit, Report | None]:
    """Verify, then report. A wrong ledger has no report, and an unproven one has a provisional report."""
    collector = Collector()
    audit = verify(
        location, anchors, replace(scope or Scope(), resume=True), observer=collector, progress=progress
    )
    if audit.verdict == "failed" or audit.chain is None:
        return audit, None
    return audit, collector.report(audit.level, audit.verdict != "verified")
