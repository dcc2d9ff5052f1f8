"""`ledger federation`: the coordinator's commands in a real federation."""

from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cli import options, printing
from cli.printing import tell
from fl_core.errors import InputError
from ledger.extras import needing
from ledger.storage.outputs import Output

if TYPE_CHECKING:
    from fl_core.preprocessing import DataSpec
    from ledger.chain.blocks import Round
    from ledger.chain.state import Chain
    from ledger.flower.federation import Federation

_run = click.argument("run", type=options.PATH)


@click.group()
def federation() -> None:
    """Coordinate members on other machines."""


@federation.command()
@click.argument("enrolments", metavar="[ENROLMENT...]", nargs=-1, type=options.FILE)
@click.option("--out", required=True, type=options.PATH, metavar="RUN", help="The run folder to make.")
@click.option("--config", type=options.FILE, help="The rules, data and model, with the keys of `train`.")
@click.option("--address", metavar="HOST:PORT", help="Where members connect. Default: 127.0.0.1:9092.")
@click.option("--validation", metavar="PATH", help="Your own data, on which updates are scored.")
@click.option("--label", metavar="COLUMN", help="The column to predict.")
@click.option("--model", help="A built-in model's name, or FILE.py:FACTORY.")
@click.option("--rounds", type=int, help="Default: 10.")
@click.option("--budget", metavar="AMOUNT", help="The reward to share. Default: 100.")
@click.option("--currency", metavar="CODE", help="An ISO 4217 code. Default: XXX, no currency.")
@click.option("--witnesses", metavar="FILE", help="A witness policy: who must cosign the checkpoints.")
@click.option("--previous", metavar="RUN", help="A sealed run, whose model and members this one takes over.")
@click.option("--without", multiple=True, metavar="NAME", help="A member of that run to leave out.")
def prepare(
    enrolments: tuple[Path, ...], out: Path, config: Path | None, without: tuple[str, ...], **flags: Any
) -> None:
    """Write genesis, the certificate, and the terms to send to members."""
    from ledger.coordinator.config import read_toml, rooted
    from ledger.flower.forms import Enrolment
    from ledger.storage.home import Home

    given = {key: value for key, value in flags.items() if value is not None}
    keys = (read_toml(config) if config else {}) | rooted(given, Path())
    keys.pop("out", None)
    founders = [Enrolment.read(path) for path in enrolments]

    from cli.watching import task_in_words
    from ledger.chain.errors import visible
    from ledger.chain.succession import changes
    from ledger.flower.preparation import prepare as prepare_run
    from ledger.payout.wording import budget_in_words
    from ledger.storage.locate import open_source
    from ledger.storage.source import read_chain

    federation = prepare_run(out, keys, founders, Home(), tell, without)
    genesis = federation.chain().genesis
    click.echo(
        f"prepared {out} for {len(genesis.members)} members, who will connect to {federation.terms().address}"
    )
    click.echo(f"task        {visible(task_in_words(federation.terms().task_spec()))}")
    click.echo(f"budget      {budget_in_words(genesis.rules)}")
    click.echo(f"ledger      {federation.ledger.hex()}")
    if genesis.predecessor:
        with open_source(keys["previous"]) as source:
            since = changes(genesis, read_chain(source))
        click.echo(f"follows     {genesis.predecessor.ledger.hex()}. {visible(since)}")
    if genesis.witnesses:
        _print_witnesses(federation)
    _hand_out(federation)


@federation.command()
@_run
@click.argument("policy", type=options.FILE, required=False)
def witnesses(run: Path, policy: Path | None) -> None:
    """Print the witnesses, and the key that each must add. With POLICY, first take their new URLs from it."""
    if not (federation := _federation(run)).chain().policy:
        raise InputError("this run's genesis names no witnesses, and none can be added to it")
    if policy:
        federation.keep_policy(policy)
        tell("took the new URLs; they count from the next `ledger federation run`")
    _print_witnesses(federation)


@federation.command()
@_run
@click.argument("address")
def move(run: Path, address: str) -> None:
    """Make a new certificate and new terms, for ADDRESS as HOST:PORT."""
    (federation := _federation(run)).move_to(address)
    _hand_out(federation)


@federation.command("run")
@_run
@click.option(
    "--listen", metavar="HOST[:PORT]", help="Such as 0.0.0.0. Default: loopback, on the terms' port."
)
@click.option(
    "--deadline",
    type=click.IntRange(1, 10**7),
    default=3600,
    show_default=True,
    metavar="SECONDS",
    help="How long a round, a vote, the witnessing or the countersigning waits.",
)
@click.option(
    "--turnout",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.5,
    show_default=True,
    metavar="SHARE",
    help="The share of invited members that a round needs.",
)
@options.model_file
@click.option("--app", type=options.PATH, metavar="FOLDER", help="A Flower app that uses LedgerStrategy.")
@options.device
@options.cluster
def run_federation(run: Path, listen: str | None, app: Path | None, **given: Any) -> None:
    """Run a prepared federation to its seal, or go on with it."""
    from ledger.flower.certificates import LOOPBACK
    from ledger.flower.forms import split_address

    address = (federation := _federation(run)).terms().address
    if not listen and split_address(address)[0] not in (LOOPBACK, "localhost"):
        raise InputError(f"members will connect to {address}; say where to listen, such as --listen 0.0.0.0")
    with needing("flower"):
        from ledger.flower.runtime import server_app
    from fl_core.models import ModelFile
    from ledger.coordinator.coordinator import Settings, resume
    from ledger.flower.server import RoundLimits
    from ledger.payout.wording import counted

    settings = Settings(federation.home, given["device"] or "auto", cluster=given["cluster"])
    limits = RoundLimits(given["deadline"], Decimal(str(given["turnout"])))
    with resume(run, settings, ModelFile.read(given["model"]) if given["model"] else None) as coordinator:
        final, missing = server_app.run_federation(
            coordinator, federation, limits, _Display(coordinator.setup.spec), listen, app
        )
        chain = coordinator.chain
    click.echo(f"sealed {run} after {counted(chain.rounds, 'round')}\nledger      {chain.id.hex()}")
    click.echo(f"checkpoint  {chain.checkpoint}, countersigned in {final}")
    if missing:
        click.echo(
            f"note        Not countersigned by {', '.join(missing)}; run this again when they are back."
        )


@federation.command()
@_run
@click.argument("action", type=click.Choice(["join", "recover", "expel", "recount", "end"], False))
@click.argument("subject")
@click.option("--samples", type=int, help="For recount: the new count.")
@options.output()
def propose(run: Path, action: str, subject: str, samples: int | None, output: Output | None) -> None:
    """Print a motion, which members must approve.

    SUBJECT is an enrolment file for join and recover, a member's name for expel and recount, and the number
    of the last round for end.
    """
    from fl_core.schema import validated
    from ledger.chain.blocks import Change
    from ledger.flower.forms import Enrolment

    federation = _federation(run)
    if (samples is None) == (action == "recount"):
        raise InputError("recount needs --samples, and no other action takes it")
    if action == "end":
        if not subject.isdecimal():
            raise InputError(f"end takes the number of the last round, not {subject!r}")
        motion = federation.propose(end_after=int(subject))
    elif action in ("join", "recover"):
        enrolment = Enrolment.read(Path(subject))
        motion = federation.propose(
            enrolment.joining if action == "join" else enrolment.recovering, enrolment
        )
    else:
        motion = federation.propose(
            validated(Change, {"action": action, "member": subject, "samples": samples})
        )
    printing.write(motion.text(), output)
    tell(f"proposed to {motion}; send {output or 'this'} to the members, for `ledger member approve`")


@federation.command()
@_run
@click.argument("motion", type=options.FILE)
def withdraw(run: Path, motion: Path) -> None:
    """Withdraw a motion that has not been carried."""
    from ledger.flower.forms import Motion

    if (read := Motion.read(motion)) not in (motions := _federation(run).motions):
        raise InputError(f"no motion to {read} is open")
    motions.remove(read)
    tell(f"withdrew the motion to {read}")


@federation.command()
@_run
def status(run: Path) -> None:
    """Print the members, the open motions, the objections, and the late and duplicate updates."""
    from ledger.audit.objections import disputes
    from ledger.chain.finality import closings
    from ledger.chain.keys import fingerprint
    from ledger.payout.formats.table import table
    from ledger.storage.locate import open_source

    federation = _federation(run)
    chain = federation.chain()
    signed, shares = federation.countersignatures(chain), chain.accounts.shares()
    about = [
        ("ledger", chain.id.hex()),
        ("address", federation.terms().address),
        ("rounds", printing.rounds_played(chain)),
    ]
    about += [("motion", str(motion)) for motion in federation.motions.all() if not chain.sealed]
    with open_source(run) as source:
        objections = disputes(chain, [source.checkpoint(chain.size)])
        witnessed = closings(chain, source.checkpoints())
    about += [("objection", one.in_words(chain.genesis.rules.payout)) for one in objections]
    about += [("witnessed", one.in_words()) for one in witnessed[-1:]]
    about += [
        ("incident", "{member}, round {round}: {incident}, at {time}".format_map(one))
        for one in federation.incidents()
    ]
    members = [
        (
            *(name, seat.samples, seat.absences, f"{float(shares.get(name, 0)):.2%}", fingerprint(seat.key)),
            "countersigned" if name in signed else "active" if seat.active else "gone",
        )
        for name, seat in chain.roster.seats.items()
    ]
    click.echo(table(("", ""), about))
    click.echo(table(("member", "samples", "missed", "share", "key", "state"), members, (1, 2, 3)), nl=False)


def _federation(run: Path) -> "Federation":
    from ledger.flower.federation import Federation
    from ledger.storage.home import Home

    return Federation.of(run, Home())


def _hand_out(federation: "Federation") -> None:
    federation.terms().write(path := federation.run / "terms.json")
    click.echo(f"send each member {path}, and tell it the ledger's id by another route. It then runs:")
    click.echo("  ledger member join NAME --terms terms.json --ledger ID --data FILE")


def _print_witnesses(federation: "Federation") -> None:
    from ledger.flower.terms_wording import witnesses_in_words

    policy, key = federation.policy(), federation.chain().note_key
    click.echo(f"witnesses   {witnesses_in_words(policy)}")
    for name, url in policy.urls.items():
        click.echo(f"witness     {name}, at {url}")
    click.echo("ask each witness to add the log with this origin and key:")
    click.echo(f"origin      {key.name}\nkey         {key}")


class _Display:
    def __init__(self, task: "DataSpec") -> None:
        from cli.watching import Display

        self._rounds = Display(printing.progress_bar(), task)

    def tell(self, news: str) -> None:
        tell(news)

    def closed(self, chain: "Chain", block: "Round") -> None:
        self._rounds.closed(chain, block)
