"""`ledger.verify` and `ledger.payouts`: the two commands as functions, with the same options."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack, get_args

from fl_core.errors import InputError
from ledger.audit.forks import checkpoint_note
from ledger.audit.verdict import Anchors, Audit, Level, Scope
from ledger.audit.verify import verify as audit_ledger
from ledger.chain.files import read_small
from ledger.home import read_public_key
from ledger.payout.report import Report, payout


class Options(TypedDict, total=False):
    level: Level
    #: `FILE.py:FACTORY`, for a ledger whose model is not built in.
    model: str
    device: str
    #: The address of a Dask scheduler.
    cluster: str
    #: The file of the coordinator's public key, the ledger's id, and files of checkpoints.
    key: str | Path
    ledger_id: str
    checkpoints: Sequence[str | Path]


def verify(source: str | Path, **options: Unpack[Options]) -> Audit:
    """The result's `verdict` is "verified", "failed" or "incomplete", and its `findings` say why."""
    return audit_ledger(source, *_asked(options))


def payouts(source: str | Path, *, provisional: bool = False, **options: Unpack[Options]) -> Report:
    """Verify, then report. Raises `Invalid` for a wrong ledger, and `Unproven` unless `provisional`."""
    audit, report = payout(source, *_asked(options))
    if report is None or (audit.findings and not provisional):
        raise audit.findings[0]
    return report


def _asked(options: Options) -> tuple[Anchors, Scope]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InputError(
            f"unknown option {min(unknown)}; the options are {', '.join(Options.__annotations__)}"
        )
    key, pinned, level = options.get("key"), options.get("ledger_id"), options.get("level", "full")
    if level not in get_args(Level):
        raise InputError(f"unknown level {level!r}; choose from {', '.join(get_args(Level))}")
    if pinned is not None and not re.fullmatch("[0-9a-fA-F]{64}", pinned):
        raise InputError("ledger_id takes the whole id: 64 hexadecimal digits")
    anchors = Anchors(
        None if key is None else read_public_key(Path(key)),
        None if pinned is None else bytes.fromhex(pinned),
        [checkpoint_note(read_small(Path(path))) for path in options.get("checkpoints", ())],
    )
    device = options.get("device", "auto")
    return anchors, Scope(level, model=options.get("model"), device=device, cluster=options.get("cluster"))
