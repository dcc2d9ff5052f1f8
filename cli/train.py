"""`ledger train`."""

from pathlib import Path
from typing import Any

import click

from cli import options


@click.command()
@click.option("--out", required=True, type=options.PATH, metavar="RUN", help="The run folder to make.")
@click.option("--config", type=options.FILE, help="A TOML file with these options as keys. A flag wins.")
@click.option("--resume", is_flag=True, help="Go on with a run that was interrupted.")
@click.option(
    "--dataset", help="digits (default), iris, wine, breast-cancer, mnist, fashion-mnist or cifar10."
)
@click.option("--data-dir", metavar="DIR", help="A local copy of the dataset. Default: download it.")
@click.option("--train-samples", type=int, help="Use at most this many training samples.")
@click.option("--validation-samples", type=int, help="Hold out at most this many samples. Default: 2000.")
@click.option("--clients", type=int, help="Default: 5.")
@click.option("--partition", help="sdss (default), sdds, ddss, nfss, nlss or dirichlet.")
@click.option("--model", help="mlp (default), cnn, resnet18 or FILE.py:FACTORY.")
@click.option("--rounds", type=int, help="Default: 10.")
@click.option("--fraction", metavar="C", help="The share of clients invited each round. Default: 1.")
@click.option("--epochs", type=int, help="Local epochs a round. Default: 1.")
@click.option("--batch-size", type=int, help="Default: 32.")
@click.option("--learning-rate", "--lr", metavar="RATE", help="Default: 0.05.")
@click.option("--seed", type=int, help="Default: 0.")
@options.device
@click.option("--preset", help="default, or a paper's method: mr, dpvs-ee, dpvs-et, fedcm or gtg.")
@click.option("--budget", metavar="AMOUNT", help="The reward to share, such as 10000.00. Default: 100.")
@click.option("--currency", metavar="CODE", help="An ISO 4217 code. Default: XXX, no currency.")
@click.option("--period", type=int, help="Settle every this many rounds. Default: once, at the end.")
@click.option("--pay-by", help="The score that payouts follow: shapley or fedcm. Default: the preset's.")
@click.option("--base-fee", metavar="SHARE", help="The part of the budget that is split equally. Default: 0.")
def train(out: Path, config: Path | None, resume: bool, **flags: Any) -> None:
    """Train with simulated clients, and record every round."""
    from ledger.run.config import make_config, read_toml

    keys = (read_toml(config) if config else {}) | {
        key: value for key, value in flags.items() if value is not None
    }
    if not resume:
        make_config(keys)  # a mistake is reported before torch is loaded

    from cli.watching import watch_training
    from ledger.audit.verdict import SIMULATED

    chain = watch_training(out, keys, resume=resume)
    click.echo(f"sealed {out} after {chain.rounds} rounds\nledger      {chain.id.hex()}")
    click.echo(f"checkpoint  {chain.checkpoint}\nnote        {SIMULATED}")
