"""`ledger train` and `ledger init`."""

import shlex
from importlib import resources
from pathlib import Path
from typing import Any

import click

from cli import options
from fl_core.errors import InputError
from ledger.storage.outputs import Output


@click.command()
@click.option("--out", type=options.PATH, metavar="RUN", help="The run folder to make.")
@click.option("--config", type=options.FILE, help="A TOML file with these options as keys. A flag wins.")
@click.option("--resume", is_flag=True, help="Go on with a run that was interrupted.")
@click.option("--seal", is_flag=True, help="With --resume: end the run after the rounds that it has.")
@click.option(
    "--dataset", help="digits (default), iris, wine, breast-cancer, mnist, fashion-mnist or cifar10."
)
@click.option("--data-dir", metavar="DIR", help="A local copy of the dataset. Default: download it.")
@click.option("--train-samples", type=int, help="Use at most this many training samples.")
@click.option("--validation-samples", type=int, help="Score on at most this many samples.")
@click.option("--clients", type=int, help="Default: 5.")
@click.option("--partition", help="sdss (default), sdds, ddss, nfss, nlss or dirichlet.")
@click.option("--client", multiple=True, metavar="NAME=PATH", help="A client's own data. Give one for each.")
@click.option("--validation", metavar="PATH", help="The coordinator's own data, on which updates are scored.")
@click.option(
    "--label",
    multiple=True,
    metavar="COLUMN",
    help="A column to predict. Default: label, target, class or y.",
)
@click.option(
    "--task",
    help="classification, binary, multi-label, regression, segmentation, next-word, language-model "
    "or custom. Default: what the data suggests.",
)
@click.option("--classes", multiple=True, metavar="NAME", help="Once for each class. Default: the data's.")
@click.option("--text", metavar="COLUMN", help="Learn from this column of free text.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column to leave out, such as an id.")
@click.option("--categorical", multiple=True, metavar="COLUMN", help="A column whose numbers are codes.")
@click.option("--length", type=int, help="Words or tokens in a sample of text.")
@click.option("--image-size", type=int, help="Bring images to this many pixels a side.")
@click.option(
    "--model", help="mlp, cnn, unet, lstm, gru, a torchvision name, hf:NAME, timm:NAME or FILE.py:FACTORY."
)
@click.option(
    "--lora", type=int, metavar="RANK", help="Train only a pretrained model's head and adapters of this rank."
)
@click.option("--weights", metavar="FILE", help="Starting weights, as safetensors.")
@click.option(
    "--previous", metavar="RUN", help="A sealed run, whose task and final model this one takes over."
)
@click.option("--freeze", multiple=True, metavar="LAYER", help="A layer that is neither trained nor scored.")
@click.option("--rounds", type=int, help="Default: 10.")
@click.option("--fraction", metavar="C", help="The share of clients invited each round. Default: 1.")
@click.option("--epochs", type=int, help="Local epochs a round. Default: 1.")
@click.option("--batch-size", type=int, help="Default: 32.")
@click.option("--learning-rate", "--lr", metavar="RATE", help="Default: what suits the model; 0.05 for SGD.")
@click.option(
    "--optimiser", "--optimizer", help="sgd or adamw. Default: adamw for a pretrained model or unet."
)
@click.option("--momentum", metavar="BETA", help="SGD's. Default: 0.")
@click.option("--weight-decay", metavar="LAMBDA", help="Default: 0.")
@click.option("--schedule", help="How the rate falls over the rounds: constant (default), linear or cosine.")
@click.option("--clip", metavar="NORM", help="The longest that a step's gradient may be.")
@click.option(
    "--class-weights", metavar="WEIGHTS", help="balanced, or a number for each class, such as 1,20."
)
@click.option("--proximal", metavar="MU", help="FedProx's pull toward the global model.")
@click.option("--augment", multiple=True, metavar="KIND", help="flip or crop, for images.")
@click.option("--mixed-precision", is_flag=True, default=None, help="Train in bfloat16 on a GPU that has it.")
@click.option("--server", help="The server's optimiser: plain (default), fedavgm or fedadam.")
@click.option("--server-rate", metavar="RATE", help="Default: 1, or 0.01 for fedadam.")
@click.option("--server-momentum", metavar="BETA", help="Default: 0.9.")
@click.option("--patience", type=int, help="End the run after so many rounds without a better loss.")
@click.option("--seed", type=int, help="Default: 0.")
@options.device
@options.cluster
@click.option("--preset", help="default, a paper's method (mr, dpvs-ee, dpvs-et, fedcm, gtg) or screened.")
@click.option("--score-every", type=int, metavar="K", help="Score only every K-th round. Default: 1.")
@click.option("--budget", metavar="AMOUNT", help="The reward to share, such as 10000.00. Default: 100.")
@click.option("--currency", metavar="CODE", help="An ISO 4217 code. Default: XXX, no currency.")
@click.option("--period", type=int, help="Settle every this many rounds. Default: once, at the end.")
@click.option("--pay-by", help="The score that payouts follow: shapley or fedcm. Default: the preset's.")
@click.option("--base-fee", metavar="SHARE", help="The part of the budget that is split equally. Default: 0.")
@click.option("--size-fee", metavar="SHARE", help="The part that is split by sample count. Default: 0.")
def train(config: Path | None, resume: bool, seal: bool, **flags: Any) -> None:
    """Train every client on this machine, and record every round."""
    from ledger.coordinator.config import read_toml, rooted
    from ledger.simulation.config import make_config

    flags["client"] = _named_paths(flags["client"])
    given = {key: value for key, value in flags.items() if value not in (None, (), {})}
    keys = (read_toml(config) if config else {}) | rooted(given, Path())
    if not isinstance(out := keys.pop("out", None), str | Path):
        raise InputError("say with --out which run folder to make")
    if seal and not resume:
        raise InputError("--seal ends a run that has begun, and so goes with --resume")
    if not resume:
        make_config(keys)  # a mistake is reported before torch is loaded

    from cli.watching import watch_training
    from ledger.audit.verdict import DIVERGED, SIMULATED
    from ledger.payout.wording import counted

    chain = watch_training(Path(out), keys, resume=resume, seal=seal)
    click.echo(f"sealed {out} after {counted(chain.rounds, 'round')}\nledger      {chain.id.hex()}")
    click.echo(f"checkpoint  {chain.checkpoint}\nnote        {SIMULATED}")
    if chain.diverged:
        click.echo(f"note        {DIVERGED.format(chain.diverged)}")
    if chain.accounts.planned < (rules := chain.genesis.rules).rounds:
        click.echo(
            f"note        It ended early, since the loss had not improved for {rules.patience} rounds."
        )


@click.command()
@click.argument("file", type=options.PATH, default="ledger.toml")
@options.force
def init(file: Path, force: bool) -> None:
    """Write a configuration file that explains every key. FILE is ledger.toml by default."""
    Output(file, force).write(resources.files("cli").joinpath("template.toml").read_bytes())
    click.echo(f"wrote {file}; edit it, then run: ledger train --config {shlex.quote(str(file))} --out RUN")


def _named_paths(pairs: tuple[str, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path:
            raise InputError(f"--client takes NAME=PATH, not {pair!r}")
        if name in paths:
            raise InputError(f"the client {name} is given twice")
        paths[name] = path
    return paths
