"""`ledger member`: a member's commands in a real federation."""

import click

from cli.member.joining import accept, check, enrol, join
from cli.member.motions import approve, leave, rekey
from cli.member.standing import model, statement, status


@click.group(commands=[enrol, accept, check, join, approve, leave, rekey, status, statement, model])
def member() -> None:
    """Take part in a federation. NAME is the name that you are paid under."""
