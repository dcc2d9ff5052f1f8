"""Gathering a report from the blocks, while the ledger is verified."""

import copy
from collections import defaultdict
from dataclasses import replace

from contrib.scoring_rules import SCORE_UNIT
from ledger.audit.inspection import round_figures
from ledger.audit.objections import disputes
from ledger.audit.verdict import Level
from ledger.chain import keys
from ledger.chain.blocks import Block, Membership, Round, Settlement
from ledger.chain.state import Chain
from ledger.payout.report import Conduct, Payee, Period, Report, Standing, State

_CHART_POINTS = 120


class Collector:
    """An observer for `verify`. With `size`, it reports on the ledger as it stood at that many blocks."""

    def __init__(self, size: int | None = None) -> None:
        self._size = size
        self.chain: Chain | None = None
        self._conduct: defaultdict[str, Conduct] = defaultdict(Conduct)
        self._settlements: list[Settlement] = []
        self._history: list[Standing] = []
        self._stride = 1
        self._last_round: Round | None = None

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
        counts = [chain.roster.seats[entry.member].samples for entry in block.scores]
        for entry, counted in zip(block.scores, chain.rule.counted(block.scores, counts), strict=True):
            self._conduct[entry.member].admitted += 1
            self._conduct[entry.member].scored += chain.genesis.rules.scoring.scores(block.round)
            if counted < 0.99:
                self._conduct[entry.member].slight.append((block.round, counted))
            if entry.kept < SCORE_UNIT:
                self._conduct[entry.member].clipped.append((block.round, entry.kept / SCORE_UNIT))
        self._last_round = block
        if (block.round - 1) % self._stride == 0:
            self._history.append(_standing(chain, block))
        if len(self._history) > _CHART_POINTS:
            self._history, self._stride = self._history[::2], 2 * self._stride

    def report(self, level: Level, sound: bool) -> Report:
        chain = self.chain
        assert chain is not None
        totals, unallocated = chain.accounts.closing()
        owed = {payment.member: payment.amount for payment in totals}
        history = list(self._history)
        if self._last_round and history[-1].round < chain.rounds:
            history.append(_standing(chain, self._last_round))
        return Report(
            chain.genesis,
            chain.rule,
            chain.id.hex(),
            str(chain.checkpoint),
            level,
            sound,
            chain.sealed,
            chain.diverged,
            chain.rounds,
            chain.accounts.planned,
            self._payees(chain, owed),
            self._periods(chain, owed, "settled" if sound else "unproven"),
            unallocated,
            history,
            disputes(chain),
        )

    def _payees(self, chain: Chain, owed: dict[str, int]) -> list[Payee]:
        accounts, seats = chain.accounts, chain.roster.seats
        shares, errors = accounts.shares(), accounts.share_errors()
        shapley, fedcm = accounts.by_shapley(), accounts.by_fedcm()
        explanations = chain.rule.explain(accounts.scores, seats, chain.genesis.task.pot_names)
        return [
            Payee(
                name,
                keys.fingerprint(seat.key),
                seat.samples,
                float(shares.get(name, 0)),
                round(1.96 * errors.get(name, 0), 6),  # its last digits depend on the platform
                owed.get(name, 0),
                float(shapley.get(name, 0)),
                float(fedcm.get(name, 0)),
                explanation,
                self._conduct[name].copy(),
            )
            for (name, seat), explanation in zip(seats.items(), explanations, strict=True)
        ]

    def _periods(self, chain: Chain, owed: dict[str, int], closed: State) -> list[Period]:
        accounts, periods, first = chain.accounts, list[Period](), 1
        for block in self._settlements:
            amounts = {paid.member: paid.amount for paid in block.payments}
            periods.append(Period(block.period, range(first, block.last_round + 1), closed, amounts))
            first = block.last_round + 1
        if first <= chain.rounds or not periods:
            rest = {
                name: more for name, amount in owed.items() if (more := amount - accounts.paid.get(name, 0))
            }
            state = closed if chain.sealed else "open"
            periods.append(Period(len(periods) + 1, range(first, chain.rounds + 1), state, rest))
        return periods


def _standing(chain: Chain, block: Round) -> Standing:
    figures = round_figures(chain, block)
    return Standing(
        replace(chain.accounts, scores=dict(chain.accounts.scores)),
        figures["loss"],
        figures["accuracy"],
        block.metrics.measures,
    )
