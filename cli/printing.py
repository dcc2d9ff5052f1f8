"""Results go to stdout, progress to stderr."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ledger.chain.errors import visible

if TYPE_CHECKING:
    from rich.progress import Progress

    from ledger.audit.verdict import Audit
    from ledger.chain.state import Chain
    from ledger.storage.outputs import Output

EXIT_STATUS = {"verified": 0, "failed": 1, "incomplete": 3}
#: The last so many are printed. `--json` has all.
_CLOSINGS = 12


def tell(news: str) -> None:
    click.echo(visible(news), err=True)


def listed(items: Sequence[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + (f", and {len(items) - most} more" if len(items) > most else "")


def rounds_played(chain: "Chain") -> str:
    return f"{chain.rounds} of {chain.genesis.rules.rounds}, {'sealed' if chain.sealed else 'open'}"


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=bytes.hex))


def write(content: bytes, output: "Output | None") -> None:
    if output:
        output.write(content)
    else:
        click.echo(content, nl=False)


def print_audit(audit: "Audit", *, err: bool = False, brief: bool = False) -> int:
    """Returns the exit status. `brief` leaves out what a report repeats."""
    from ledger.audit.verdict import SIMULATED

    lines = [
        f"{audit.verdict.upper()} at level {audit.level}",
        *(f"  {finding}" for finding in audit.findings),
    ]
    if (chain := audit.chain) and not brief:
        lines += [f"ledger      {chain.id.hex()}", f"checkpoint  {chain.checkpoint}"]
        lines += [f"note        {SIMULATED}"] if chain.genesis.simulated else []
        lines += [f"objection   {one.in_words(chain.genesis.rules.payout)}" for one in audit.objections]
        lines += [f"witnessed   {one.in_words()}" for one in audit.closings[-_CLOSINGS:]]
    lines += [f"note        {note}" for note in audit.notes]
    lines += [f"not checked {part}" for part in audit.not_checked]
    click.echo("\n".join(lines), err=err)
    return EXIT_STATUS[audit.verdict]


def progress_bar() -> "Progress":
    """Drawn only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(
        *columns,
        TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,
        disable=not sys.stderr.isatty(),
    )


@contextmanager
def replay_progress(level: str) -> Iterator[Callable[[int, int], None]]:
    if level == "chain" or not sys.stderr.isatty():
        yield lambda _done, _rounds: None
        return
    with progress_bar() as bar:
        task = bar.add_task("replaying", total=None)
        yield lambda done, rounds: bar.update(task, completed=done, total=rounds)
