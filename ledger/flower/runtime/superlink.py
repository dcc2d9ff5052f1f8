"""Running a federation: a SuperLink as a child, and this process as its one ServerApp.

The SuperLink runs in Flower's `process` isolation, where it starts no app itself. The app bundle that Flower
requires holds no code.
"""

import hashlib
import secrets
import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import httpx
from flwr.app import ConfigRecord
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.run import RunNotRunningException
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fl_core.errors import InputError
from ledger.flower.certificates import LOOPBACK
from ledger.flower.federation import Federation
from ledger.flower.forms import split_address
from ledger.flower.runtime.children import SECRET, child
from ledger.flower.server import Server
from ledger.storage.network import direct

_STARTING = 300  # seconds that the SuperLink may take to answer its first call
_APP = b"""
[project]
name = "fl-ledger"
version = "1.0.0"
description = "Each side runs the code that it installed"

[tool.flwr.app]
publisher = "fl-ledger"

[tool.flwr.app.components]
serverapp = "installed:server"
clientapp = "installed:client"
"""


class FederationGrid(HttpGrid):
    """A grid whose SuperLink lets in the enrolled nodes, and no others."""

    #: For `LedgerStrategy`.
    server: Server
    train_config: ConfigRecord | None = None

    def __init__(self, address: str, federation: Federation, held: ExitStack) -> None:
        certificate, self._federation, self._registered = (
            federation.terms().certificate,
            federation,
            set[str](),
        )
        trust, url = ssl.create_default_context(cadata=certificate), f"https://{address}"
        self._control = held.enter_context(ControlHttpClient(url, verify=trust, timeout=_STARTING))
        self._register()
        bundle, _ = build_fab_from_files({"pyproject.toml": _APP})
        self._control.StartRun(
            StartRunRequest(fab=Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle))
        )
        with RuntimeHttpClient(url, verify=trust) as runtime:
            token = runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])).token
        super().__init__(address, root_certificates=certificate.encode(), token=token)
        held.callback(self.close)
        self._retry_invoker.max_tries = 3  # the default waits for ever for a SuperLink that has died
        task = self._runtime_client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
        TaskIdentity.node_id = task.context.node_id
        self.set_run(run_from_proto(task.run))
        (heartbeat := HeartbeatSender(make_task_heartbeat_fn_http(self._runtime_client))).start()
        held.callback(lambda: heartbeat.stop() if heartbeat.is_running else None)

    def get_nodes(self) -> Iterable[NodeInfo]:
        self._register()
        return super().get_nodes()

    def members(self) -> dict[int, str]:
        """The active members that are connected, by node id."""
        names = self.server.members()
        return {
            node.node_id: names[key]
            for node in self.get_nodes()
            if (key := node.public_key.decode()) in names
        }

    def get_node_ids(self) -> Iterable[int]:
        """An app sends the model to these, so candidates, former members and replaced keys are left out."""
        return list(self.members())

    def _register(self) -> None:
        for node in {
            enrolment.node for enrolment in self._federation.enrolments().values()
        } - self._registered:
            self._control.RegisterNode(RegisterNodeRequest(public_key=node.encode()))
            self._registered.add(node)


@contextmanager
def superlink(federation: Federation, listen: str | None) -> Iterator[FederationGrid]:
    """`listen` is HOST or HOST:PORT. By default it is loopback, and the port is that of the terms."""
    secret, tls = secrets.token_hex(32), federation.tls_file
    with ExitStack() as held:
        with (
            _listen(listen or LOOPBACK, federation) as public,
            socket.create_server((LOOPBACK, 0)) as private,
        ):
            sockets, port = (public.fileno(), private.fileno()), private.getsockname()[1]
            arguments = [
                *("superlink", *sockets, "--isolation", "process", "--enable-supernode-auth"),
                *("--ssl-certfile", tls, "--ssl-keyfile", tls, "--ssl-ca-certfile", tls),
                "--disable-runtime-dependency-installation",
            ]
            held.enter_context(
                child(arguments, federation.folder, {SECRET: secret, "no_proxy": "*"}, sockets)
            )
        try:
            with direct():  # the calls to our own child hold secrets and updates
                grid = FederationGrid(f"{LOOPBACK}:{port}/{secret}", federation, held)
            yield grid
        except (httpx.HTTPError, RunNotRunningException) as error:
            raise InputError(
                f"the SuperLink failed ({type(error).__name__}); see {federation.folder / 'flower.log'}, "
                "and run the federation again to go on"
            ) from error


def _listen(place: str, federation: Federation) -> socket.socket:
    try:
        host, port = split_address(place)
    except ValueError:
        host, port = place.strip("[]"), split_address(federation.terms().address)[1]
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} of {host}: {error.strerror}") from error
