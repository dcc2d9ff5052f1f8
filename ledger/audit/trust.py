"""Whether a consistent chain is the one that the auditor means. Anyone can sign a consistent chain."""

from collections import Counter
from collections.abc import Sequence

from fl_core.errors import InputError
from ledger.audit.objections import final_checkpoints
from ledger.audit.verdict import Anchors
from ledger.chain import keys
from ledger.chain.blocks import Block, Membership
from ledger.chain.checkpoints import Checkpoint, open_checkpoint, origin_of
from ledger.chain.countersignatures import countersigners
from ledger.chain.errors import Invalid, Unproven, unwitnessed
from ledger.chain.finality import Closing
from ledger.chain.state import Chain

_LISTED = 10


def pinned_checkpoints(chain: Chain, anchors: Anchors) -> list[Checkpoint]:
    """The auditor's checkpoints, once the ledger is known to be the one that they and the pinned id name."""
    origins = [note.partition("\n")[0] for note in anchors.checkpoints]
    for origin in origins + ([origin_of(anchors.ledger)] if anchors.ledger else []):
        if not origin.startswith(origin_of(b"")):
            raise InputError(
                f"a file given as a checkpoint is none: it starts with {origin[:30]!r}; "
                "use a member's final.checkpoint, or one from `ledger checkpoint`"
            )
        if origin != origin_of(chain.id):
            raise Invalid(
                "pin", f"this is ledger {chain.id.hex()}, not {origin.partition('/')[2][:64]}", block=0
            )
    try:
        return [open_checkpoint(note, chain.note_key) for note in anchors.checkpoints]
    except ValueError as error:
        raise InputError(f"the checkpoint cannot be used: {error}") from error


def unproven_anchors(chain: Chain, anchors: Anchors) -> list[Unproven]:
    found, signer = [], chain.genesis.coordinator
    trusted = signer in ([anchors.key] if anchors.key else anchors.home.trusted())
    if not trusted and (chain.genesis.simulated or anchors.key):
        remedy = (
            "it is not the key given" if anchors.key else "name its key with --key, or `ledger trust add` it"
        )
        found.append(
            Unproven("signer", f"the signer {keys.fingerprint(signer)} is not trusted: {remedy}", block=0)
        )
    if not chain.genesis.simulated and not anchors.ledger and not anchors.checkpoints:
        message = "a coordinator could invent these members: get --ledger or --checkpoint from one of them"
        found.append(Unproven("unpinned", message, block=0))
    return found


def unproven_end(chain: Chain, pinned: Sequence[Checkpoint]) -> list[Unproven]:
    """Rounds with everyone absent release money without any member's signature, as an early seal may not."""
    found, accounts = [], chain.accounts
    if not chain.sealed:
        message = f"the run has no seal after round {chain.rounds}: it is unfinished, or was cut short"
        found.append(Unproven("unsealed", message, block=chain.size - 1))
    agreed = chain.genesis.simulated or (chain.sealed and chain.rounds < accounts.planned)
    if chain.attended < accounts.settled_round and not agreed:
        closing = chain.closing_heights[-1]
        if all(checkpoint.size <= closing for checkpoint in pinned):
            message = (
                f"no member signed round {accounts.settled_round}, which is paid for: get the newest "
                "--checkpoint from one who accepts this"
            )
            # A settlement follows its last round at once.
            found.append(Unproven("deserted", message, block=chain.closing_heights[accounts.periods - 1] - 1))
    return found


def unproven_finality(closings: Sequence[Closing]) -> list[Unproven]:
    """Without the witnesses, nothing shows that the coordinator keeps no other history."""
    if first := next((one for one in closings if one.time is None), None):
        cause = "they may be down, or may have cosigned another history"
        return [unwitnessed(f"the witnesses' quorum has not cosigned {first.name}: {cause}", first.block)]
    return []


def replaced_key(block: Block) -> list[str]:
    """A note if the block gives a seat to another key without the old key's signature."""
    if not isinstance(block, Membership) or block.change.action != "recover" or not block.change.key:
        return []
    name, key = block.change.member, keys.fingerprint(block.change.key)
    return [f"In block {block.height} the quorum replaced the key of {name} with {key}."]


def countersigned(chain: Chain, anchors: Anchors) -> list[str]:
    """A note on who countersigned the auditor's checkpoints of the sealed ledger."""
    signed = {
        name for note in final_checkpoints(chain, anchors.checkpoints) for name in countersigners(note, chain)
    }
    names = ", ".join(name for name in chain.roster.seats if name in signed)
    return [f"The final checkpoint is countersigned by {names}."] if names else []


def absences(chain: Chain) -> list[str]:
    """A note on who is listed as absent, most often first."""
    counts = Counter({name: seat.absences for name, seat in chain.roster.seats.items() if seat.absences})
    listed = [f"{name} ({count})" for name, count in counts.most_common(_LISTED)]
    listed += [f"and {len(counts) - _LISTED} more"] if len(counts) > _LISTED else []
    return [f"Rounds missed, on the coordinator's word alone: {', '.join(listed)}."] if listed else []
