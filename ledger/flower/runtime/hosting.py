"""`ledger federation run`: a host on a SuperLink, from the ledger's last block to the countersignatures."""

from contextlib import ExitStack, suppress
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import ServerApp

from fl_core.errors import InputError
from ledger.flower.host import Host, Patience, Watcher
from ledger.flower.office import Office
from ledger.flower.runtime import apps
from ledger.flower.runtime.post import GridPost
from ledger.flower.runtime.superlink import superlink
from ledger.run.coordinator import Coordinator

#: Seconds, beyond two deadlines, for which a letter can be answered. A late update is then still heard of.
_SLACK = 600


def run_federation(
    coordinator: Coordinator,
    office: Office,
    patience: Patience,
    watcher: Watcher,
    listen: str | None,
    app: Path | None,
) -> tuple[Path, list[str]]:
    """Returns what `Host.finish` does."""
    server = apps.load(ServerApp, app) if app else None
    with superlink(office, listen) as grid, ExitStack() as held:
        post = GridPost(grid, 2 * patience.deadline + _SLACK, held)
        host = grid.host = Host(coordinator, office, post, patience, watcher, held)
        watcher.tell(f"waiting for members at {office.terms().address}")
        if server:
            main, run_config = server
            with suppress(SystemExit):  # the exit status is not the app's to set
                main(grid, Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), run_config))
            if not host.chain.sealed:
                raise InputError(f"the app in {app} ended before the seal; it must use LedgerStrategy")
        while host.play():
            pass
        return host.finish()
