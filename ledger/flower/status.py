"""A member's standing, from its own copy of the blocks."""

from ledger.audit.objections import disputes
from ledger.chain.finality import closings
from ledger.chain.keys import fingerprint
from ledger.chain.state import Chain
from ledger.flower.forms import Motion
from ledger.flower.participation import Participation
from ledger.storage.locate import open_source

_LISTED = 12


def standing(own: Participation, chain: Chain) -> list[tuple[str, str]]:
    name, money = own.name, chain.genesis.rules.payout
    lines = [("checkpoint", str(chain.checkpoint))]
    if (seat := chain.roster.seats.get(name)) is None:
        lines.append(("state", "never admitted" if chain.sealed else "not admitted yet"))
    else:
        state = "active" if seat.active else "no longer a member"
        lines += [
            ("state", state if own.keyring.seated(chain) else "the seat is held by a key that is not here"),
            ("key", fingerprint(seat.key)),
            ("samples", str(seat.samples)),
            ("share", f"{float(chain.accounts.shares().get(name, 0)):.2%}, by the recorded scores"),
            ("owed so far", f"{money.grouped(chain.accounts.paid.get(name, 0))} {money.unit}"),
            ("rounds missed", str(seat.absences)),
        ]
        if chain.sealed:
            owed = next((one.amount for one in chain.accounts.closing()[0] if one.member == name), 0)
            lines.append(("owed in all", f"{money.grouped(owed)} {money.unit}"))
    for number in range(1, chain.rounds + 1):
        if (path := own.unrecorded(number)).exists():
            lines.append(("not recorded", f"your update for round {number}, {path}"))
    for number in own.failed_rounds():
        lines.append(("failed", f"your training for round {number}, see {own.failure(number)}"))
    if not chain.sealed:
        lines += [("consent", f"to {one}") for one in own.consents.all() if _can_apply(one, chain)]
    if chain.size > 1:
        with open_source(own.blocks) as source:
            found = disputes(chain, [source.checkpoint(chain.size)])
            lines += [("objection", one.in_words(money)) for one in found]
            lines += [
                ("witnessed", one.in_words()) for one in closings(chain, source.checkpoints())[-_LISTED:]
            ]
            if chain.sealed and source.blob(chain.model) is not None:
                lines.append(("model", "received; `ledger member model` exports it"))
    kept = {"blocks": own.blocks, "receipts": own.folder / "receipts", "for an auditor": own.final_checkpoint}
    return lines + [(label, str(path)) for label, path in kept.items() if path.exists()]


def _can_apply(motion: Motion, chain: Chain) -> bool:
    """A newcomer consents both to join and to take over a seat of its name."""
    change = motion.change
    return not change or (change.action == "join") != (change.member in chain.roster.seats)
