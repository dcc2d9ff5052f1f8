"""`ledger serve` and `ledger token`."""

import gc
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cli import options
from cli.disclosure import confirm_publishing
from ledger.chain.errors import Invalid
from ledger.extras import needing

if TYPE_CHECKING:
    from ledger.service.tokens import Tokens

_run = click.argument("run", type=options.PATH)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. Off loopback it needs --tls-cert or --proxy.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8000,
    show_default=True,
    help="0: any free port.",
)
@click.option("--publish", is_flag=True, help="Show the chain without a token. Blobs always need one.")
@click.option("--tls-cert", type=options.FILE, help="The certificate chain, in PEM form.")
@click.option("--tls-key", type=options.FILE, help="Its key, if that is in another file.")
@click.option("--proxy", metavar="ADDRESS", help="The IP address or network of a proxy that provides TLS.")
@click.option(
    "--rate",
    type=click.IntRange(1),
    metavar="N",
    default=200,
    show_default=True,
    help="Requests a second for each client.",
)
@options.yes
def serve(runs: tuple[Path, ...], yes: bool, **given: Any) -> None:
    """Serve run folders, read-only: an explorer and an API.

    It works while they are trained. Visitors need a token from `ledger token add`, unless you --publish.
    """
    with needing("serve"):
        from ledger.service import server

    settings = server.Settings(**given)
    for run in runs if settings.publish else ():
        with suppress(Invalid):  # damage is for the pages to show
            confirm_publishing(str(run), yes)
    click.echo("checking the blocks", err=True)
    with server.prepare(runs, settings) as service:
        gc.freeze()  # a long ledger's objects would make each full collection stall a request
        for url, monitor in zip(service.urls, service.gate.monitors.values(), strict=True):
            click.echo(url.replace(service.root, "https://PROXY") if settings.proxy else url)
            if monitor.damage:
                click.echo(f"{monitor.name} is shown as DAMAGED: {monitor.damage}", err=True)
        if settings.proxy:
            click.echo(f"Point the proxy at {service.root}. Nobody else is answered there.", err=True)
        if service.sign_in:
            click.echo(f"To sign in as an auditor until the server stops: {service.sign_in}", err=True)
        elif not settings.publish:
            click.echo("Each visitor needs a token: ledger token add RUN NAME", err=True)
        service.run()


@click.group()
def token() -> None:
    """Manage who may read a served run."""


@token.command()
@_run
@click.argument("name")
@click.option("--auditor", is_flag=True, help="Also allow the blobs: updates, models and the validation set.")
def add(run: Path, name: str, auditor: bool) -> None:
    """Print a new token, for NAME to read RUN with."""
    tokens, ledger = _open(run)
    click.echo(tokens.issue(ledger, name, "auditor" if auditor else "reader"))
    reach = "the chain and every blob" if auditor else "the chain, and no blob (see --auditor)"
    click.echo(f"It gives {name} {reach}. Only its hash is kept, so it cannot be shown again.", err=True)


@token.command("list")
@_run
def list_tokens(run: Path) -> None:
    """Print who has a token for RUN."""
    from ledger.payout.formats.table import table

    tokens, ledger = _open(run)
    rows = sorted((grant.name, grant.role, grant.issued) for grant in tokens.grants(ledger).values())
    click.echo(table(("name", "role", "issued"), rows), nl=False)


@token.command()
@_run
@click.argument("name")
def revoke(run: Path, name: str) -> None:
    """Revoke NAME's token, also on a running server."""
    tokens, ledger = _open(run)
    tokens.revoke(ledger, name)


def _open(run: Path) -> tuple["Tokens", bytes]:
    from ledger.service.tokens import Tokens
    from ledger.storage.home import Home
    from ledger.storage.locate import open_source
    from ledger.storage.source import read_genesis

    with open_source(run) as source:
        return Tokens(Home()), read_genesis(source).id
