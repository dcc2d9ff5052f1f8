"""Options that several commands share."""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fl_core.errors import InputError

if TYPE_CHECKING:
    from ledger.audit.verdict import Anchors, Scope

Command = Callable[..., Any]

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("--yes", is_flag=True, help="Answer yes, and do not ask.")
force = click.option("--force", is_flag=True, help="Replace a file that exists, but never a key or a ledger.")
key = click.option("--key", type=FILE, help="The coordinator's public key. Default: the trust store's keys.")
ledger_id = click.option("--ledger", "ledger_id", metavar="ID", help="The id that the ledger must have.")
device = click.option("--device", help="auto (default), cpu, cuda, or cuda:N for the N-th card.")
model_file = click.option("--model", metavar="FILE.py:FACTORY", help="The model, if it is not built in.")
cluster = click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler whose workers share the work.")


def source(command: Command) -> Command:
    """The argument SOURCE. A URL reaches the command with its token attached."""

    @click.argument("source")
    @click.option(
        "--token-file",
        type=FILE,
        help="The token, if SOURCE is a URL. Default: $LEDGER_TOKEN.",
    )
    @functools.wraps(command)
    def with_token(source: str, token_file: Path | None, **given: Any) -> Any:
        from ledger.storage.address import Address, address_of
        from ledger.storage.files import read_small

        if address_of(source):
            token = read_small(token_file) if token_file else os.environ.get("LEDGER_TOKEN", "")
            source = Address(source, token.strip() or None)
        elif token_file:
            raise InputError(f"--token-file is for a URL, and {source} is none")
        return command(source=source, **given)

    return with_token


def output(purpose: str = "Write to this file, not to stdout.", *, required: bool = False) -> Command:
    """`-o` and `--force`, which reach the command as one `Output`, or as None."""

    def decorate(command: Command) -> Command:
        @click.option("-o", "--output", type=PATH, metavar="FILE", required=required, help=purpose)
        @force
        @functools.wraps(command)
        def with_output(*arguments: Any, output: Path | None, force: bool, **given: Any) -> Any:
            from ledger.storage.outputs import Output

            if force and not output:
                raise InputError("--force needs -o, to say which file it may replace")
            return command(*arguments, output=output and Output(output, force), **given)

        return with_output

    return decorate


def audit(command: Command) -> Command:
    """The options of `verify`, which `payout` takes too."""
    level = click.Choice(["chain", "spot", "full"], case_sensitive=False)
    for option in (
        cluster,
        device,
        model_file,
        click.option("--level", type=level, default="full", show_default=True, help="How much to replay."),
        click.option("--receipt", type=FILE, multiple=True, help="A receipt that the ledger must hold."),
        click.option(
            "--checkpoint", type=FILE, multiple=True, help="A checkpoint that the ledger must extend."
        ),
        ledger_id,
        key,
    ):
        command = option(command)
    return command


def confirm(question: str, yes: bool) -> None:
    try:
        agreed = yes or click.confirm(f"{question} (--yes answers for you)", err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        agreed = False  # a script gave no answer
    if not agreed:
        raise InputError("declined; nothing has changed")


def anchors_of(options: dict[str, Any]) -> "Anchors":
    from ledger.audit.anchoring import read_anchors

    return read_anchors(
        options["key"],
        options["ledger_id"],
        options.get("checkpoint", ()),
        options.get("receipt", ()),
        options.get("previous"),
    )


def scope_of(options: dict[str, Any]) -> "Scope":
    from ledger.audit.verdict import Scope

    rounds = None
    if (text := options.get("rounds")) is not None:
        match = re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?", text.strip())
        if not match or not (rounds := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise InputError(f"--rounds takes a round or a rising range such as 1-5, not {text!r}")
    asked = ("level", "resume", "model", "device", "cluster")
    return Scope.asked(rounds=rounds, **{name: options.get(name) for name in asked})
