"""The members' objections to their absences, and about how much money each concerns."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from ledger.chain.checkpoints import open_checkpoint
from ledger.chain.countersignatures import countersigners
from ledger.chain.run_rules import PayoutRules
from ledger.chain.state import Chain


class Dispute(NamedTuple):
    """A member's signed word that it sent an update for a round that lists it as absent."""

    member: str
    round: int
    #: The SHA-256 of that update.
    digest: bytes
    #: The block that carries the objection, or None for the member's final countersignature.
    block: int | None
    #: An estimate of what the member would have gained with that round. No payment depends on it.
    amount_minor: int

    def in_words(self, money: PayoutRules) -> str:
        place = "its countersignature" if self.block is None else f"block {self.block}"
        return (
            f"{self.member} objects, in {place}, that it sent an update for round {self.round}, which lists "
            f"it as absent. That concerns about {money.grouped(self.amount_minor)} {money.unit}."
        )


def disputes(chain: Chain, checkpoints: Iterable[str | None] = ()) -> list[Dispute]:
    """Every objection, by round and then by name.

    Those that were made after the seal are in the final checkpoint, so pass the source's stored one, and any
    from members. Checkpoints of other sizes are passed over.
    """
    found = {(one.round, name): (one.digest, height) for name, one, height in chain.roster.objections}
    final: dict[tuple[int, str], tuple[bytes, int | None]] = {
        (one.round, name): (one.digest, None)
        for note in final_checkpoints(chain, checkpoints)
        for name, objections in countersigners(note, chain).items()
        for one in objections
    }
    if not (every := final | found):
        return []
    worth = _worth_of_a_round(chain, {name for _, name in every})
    return [
        Dispute(name, number, digest, block, worth[name])
        for (number, name), (digest, block) in sorted(every.items())
    ]


def final_checkpoints(chain: Chain, checkpoints: Iterable[str | None]) -> list[str]:
    """Those that the coordinator signed for the whole of a sealed chain."""
    found = []
    for note in checkpoints if chain.sealed else ():
        with suppress(ValueError):
            if note and open_checkpoint(note, chain.note_key) == chain.checkpoint:
                found.append(note)
    return found


def _worth_of_a_round(chain: Chain, names: Iterable[str]) -> dict[str, int]:
    """What each member would gain from one more round like its others, with all shares scaled back to fit.

    A member that never had an update admitted is taken for an average one, and would also get the fees.
    """
    accounts, rules, seats = chain.accounts, chain.genesis.rules, chain.roster.seats
    money, admitted = rules.payout, sum(seat.admitted for seat in seats.values())
    shares = accounts.by_shapley() if money.basis == "shapley" else accounts.by_fedcm()
    earned, fees = sum(shares.values()), Fraction(money.base_fee + money.size_fee)
    released, worth = Fraction(money.budget_minor * chain.rounds, accounts.planned), {}
    for name in names:
        share, rounds, gain = shares.get(name, Fraction(0)), seats[name].admitted, Fraction(0)
        if earned:
            added = share / rounds if rounds else earned / Fraction(admitted)
            gain = (1 - fees) * added * (earned - share) / (earned + added)
        worth[name] = round(released * (gain if rounds else gain + fees / (len(shares) + 1)))
    return worth
