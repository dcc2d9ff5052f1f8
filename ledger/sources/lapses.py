"""Findings about a source that is read more than once, or over a network."""

from ledger.chain.errors import Invalid, Unproven


def unserved(cause: str) -> Unproven:
    return Unproven("server", cause)


def rollback(had: int, has: int, evidence: str = "") -> Invalid:
    return Invalid("rollback", f"the ledger had {had} blocks, and now has {has}{evidence}", block=has)
