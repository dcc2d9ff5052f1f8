"""Real federations. See docs/coordinator.md and docs/member.md.

Only `ledger.flower.runtime` imports Flower. The two names that a Flower app needs are imported on first use.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ledger.flower.runtime.mod import ledger_mod
    from ledger.flower.runtime.strategy import LedgerStrategy

__all__ = ["LedgerStrategy", "ledger_mod"]

# Flower reads these when it is imported, here and in the processes that we start.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

_HOMES = {"LedgerStrategy": "strategy", "ledger_mod": "mod"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ledger.flower' has no attribute {name!r}")
    return getattr(import_module(f"ledger.flower.runtime.{_HOMES[name]}"), name)
