"""What a member reads from its own copy of the blocks: `status`, `statement` and `model`."""

import io
from contextlib import redirect_stderr
from typing import TYPE_CHECKING, Any

import click

from cli import options, printing
from cli.member.naming import in_a_federation
from cli.model import model as export_model
from cli.printing import tell
from fl_core.errors import InputError
from ledger.storage.outputs import Output

if TYPE_CHECKING:
    from ledger.flower.participation import Participation


@click.command()
@in_a_federation
def status(own: "Participation") -> None:
    """Print your standing, from your own copy of the blocks."""
    print_standing(own)


@click.command()
@in_a_federation
@options.output()
def statement(own: "Participation", output: Output | None) -> int:
    """Say why you get your amount, from your own copy of the blocks. The scores are not checked."""
    from cli import payout

    pinned = own.terms().ledger.hex()
    given: dict[str, Any] = {"source": _copy(own), "member": own.name, "level": "chain", "ledger_id": pinned}
    given |= {"output": output.path, "force": output.force} if output else {}
    with redirect_stderr(io.StringIO()) as verdict:
        status = int(click.get_current_context().invoke(payout.statement, **given))
    if status == printing.EXIT_STATUS["failed"]:
        click.echo(verdict.getvalue(), err=True, nl=False)
    else:  # a pass is headed VERIFIED, which reads as if the scores had been checked
        tell("The scores are the coordinator's, and were not checked: only an auditor's replay can do that.")
        if output:
            tell(f"wrote {output}")
    return status


@click.command(
    params=[one for one in export_model.params if one.name not in ("source", "token_file", "number")]
)
@in_a_federation
def model(own: "Participation", **given: Any) -> None:
    """Export the final model, which `join` received and checked against your copy of the blocks."""
    from ledger.storage.locate import open_source

    with open_source(copy := _copy(own)) as source:
        if not (chain := own.chain()).sealed or source.blob(chain.model) is None:
            raise InputError(
                f"{own.name} has not received the final model. Each member that is active at the seal gets "
                "it through `ledger member join`, while the coordinator runs the federation"
            )
    click.get_current_context().invoke(export_model, source=copy, **given)


def _copy(own: "Participation") -> str:
    """The member's copy of the blocks, unless it has caught a fork."""
    from ledger.flower.mirror import caught_fork

    if finding := caught_fork(own):
        raise finding
    if not own.blocks.exists():
        raise InputError(
            f"{own.name} has no blocks of the ledger {own.terms().ledger.hex()} yet; "
            "use `ledger member join`, or name another of your federations with --ledger"
        )
    return str(own.blocks)


def print_standing(own: "Participation") -> None:
    from ledger.flower.mirror import caught_fork
    from ledger.flower.status import standing

    chain = own.chain()
    print_facts(
        [("ledger", chain.id.hex()), ("rounds", printing.rounds_played(chain)), *standing(own, chain)]
    )
    if finding := caught_fork(own):
        raise finding


def print_facts(lines: list[tuple[str, str]], *, wrap: bool = False) -> None:
    from ledger.chain.errors import visible
    from ledger.payout.formats.table import table, wrapped

    rows = [(label, wrapped(visible(text)) if wrap else visible(text)) for label, text in lines]
    click.echo(table(("", ""), rows), nl=False)
