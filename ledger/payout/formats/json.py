"""The whole report, for programs."""

import json
from dataclasses import asdict
from typing import Any

from ledger.payout.report import Report


def content(report: Report) -> dict[str, Any]:
    return {
        "status": report.status,
        "sound": report.sound,
        "level": report.level,
        "ledger": report.ledger,
        "checkpoint": report.checkpoint,
        "simulated": report.genesis.simulated,
        "sealed": report.sealed,
        "rounds": report.rounds,
        "currency": report.money.currency,
        "exponent": report.money.exponent,
        "budget_minor": report.money.budget_minor,
        "unallocated_minor": report.unallocated_minor,
        "pots": report.pot_names,
        "payees": [asdict(payee) for payee in report.payees],
        "payments": [asdict(line) for line in report.lines],
    }


def render(report: Report) -> bytes:
    return (json.dumps(content(report), indent=2) + "\n").encode()
