"""The SuperLink's process.

Flower serves nodes, apps and administration on one port, and the last asks for no login. Here the public
socket passes on only the nodes' calls. The rest need the private socket, on loopback, and a secret path.
"""

import hmac
import os
import socket
import sys

import uvicorn
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
from flwr.superlink.main import create_app
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ledger.flower.runtime.children import SECRET

#: Flower reads a request before it checks who sent it. It cuts arrays into parts well below this.
MAX_REQUEST_BYTES = 2**24


def gated(app: ASGIApp, private: tuple[str, int], secret: str) -> ASGIApp:
    prefix = f"/{secret}".encode()

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        path, headers = scope["path"], Headers(scope=scope)
        if tuple(scope["server"]) == private and hmac.compare_digest(path.encode()[: len(prefix)], prefix):
            path = path[len(prefix) :]
            return await app({**scope, "path": path, "raw_path": path.encode()}, receive, send)
        if not path.startswith("/v1/fleet/"):
            return await Response(status_code=404)(scope, receive, send)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return await Response(status_code=413)(scope, receive, send)
        return await app(scope, receive, send)

    return gate


def serve() -> None:
    """The arguments are the public and the private socket's descriptors, then those of `flower-superlink`."""
    public, private = (socket.socket(fileno=int(sys.argv.pop(1))) for _ in range(2))
    config = _parse_superlink_lifespan_config()
    app = gated(create_app(config, SuperLinkLifespan), private.getsockname(), os.environ[SECRET])
    settings = uvicorn.Config(
        app, ssl_certfile=config.ssl_certfile, access_log=False, ws="none", proxy_headers=False
    )
    uvicorn.Server(settings).run([public, private])
