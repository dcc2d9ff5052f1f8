"""`ledger model`, `ledger predict` and `ledger metrics`."""

import csv
import io
import json
import shlex
from itertools import chain
from pathlib import Path
from typing import Any

import click

from cli import options, printing
from fl_core.errors import InputError
from ledger.storage.outputs import Output, new_folder

_ANSWER = ("sample", "prediction", "confidence")
_ROUND = click.option("--round", "number", type=int, help="0 is the initial model. Default: the last round.")


@click.command()
@options.source
@options.output("The .safetensors file, or the folder, to write.", required=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(["safetensors", "transformers"], case_sensitive=False),
    default="safetensors",
    help="One file, or for a pretrained model a folder that transformers loads.",
)
@_ROUND
def model(source: str, output: Output, form: str, number: int | None) -> None:
    """Export a round's model, with its preprocessing and its block's hash."""
    if form == "safetensors" and output.path.suffix.lower() != ".safetensors":
        raise InputError(f"the file's name must end in .safetensors, and {output} does not")
    if form == "transformers" and output.force:
        raise InputError("--force replaces a file, and never a folder")

    from ledger.api.trained import Trained
    from ledger.audit.verdict import DIVERGED

    trained = Trained.of_round(source, number)
    if form == "transformers":
        trained.save_pretrained(output.path)
    else:
        printing.write(trained.encode(), output)
    card = trained.card
    click.echo(f"wrote the model of round {card.round} to {output}\nledger      {card.ledger.hex()}")
    click.echo(f"block       {card.height} {card.block.hex()}")
    if trained.diverged:
        click.echo(f"note        {DIVERGED.format(trained.diverged)}")


@click.command()
@options.source
@click.argument("data", type=options.PATH)
@_ROUND
@click.option("--model", "file", metavar="FILE.py:FACTORY", help="The model, if it is not built in.")
@click.option(
    "--masks", type=options.PATH, metavar="DIR", help="Write each predicted mask into this new folder."
)
@options.device
@options.as_json
@options.output()
def predict(
    source: str,
    data: Path,
    number: int | None,
    file: str | None,
    masks: Path | None,
    device: str | None,
    as_json: bool,
    output: Output | None,
) -> None:
    """Label new rows, images or texts, and print CSV.

    SOURCE is a file from `ledger model`, a run folder or a bundle. DATA needs no labels.
    """
    if output and output.path.resolve() in (data.resolve(), Path(source).resolve()):
        raise InputError(f"{output} is being read, and the predictions would replace it")

    from ledger.api.trained import load_model

    trained = load_model(source, number)
    if masks and trained.card.task.kind != "segmentation":
        raise InputError(f"--masks is for segmentation, and this model's task is {trained.card.task.kind}")
    predictions = trained.predict(data, file, device or "auto")
    if masks:
        with new_folder(masks) as draft:
            for each in predictions:
                path = Path(each.sample)
                path = draft / (path.relative_to(data) if data in path.parents else path.name)
                path.parent.mkdir(parents=True, exist_ok=True)
                assert each.mask
                each.mask.save(path.with_name(f"{path.name.removesuffix('.png')}.png"))
    answers = [({name: getattr(each, name) for name in _ANSWER}, each.probabilities) for each in predictions]
    if as_json or (output and output.path.suffix.lower() == ".json"):
        rows = [answer | {"probabilities": chances} for answer, chances in answers]
        printing.write((json.dumps(rows, indent=2) + "\n").encode(), output)
    else:
        named = "{}" if trained.card.task.kind == "custom" else "p({})"
        rows = [answer | {named.format(k): v for k, v in chances.items()} for answer, chances in answers]
        _write_csv(rows, output)


@click.command()
@options.source
@click.option(
    "--tensorboard", type=options.PATH, metavar="DIR", help="Write event files into this new folder."
)
@options.output()
def metrics(source: str, tensorboard: Path | None, output: Output | None) -> None:
    """Print each round's metrics and each member's scores as CSV. It does not verify them."""
    if output and output.path.suffix.lower() in (".xlsx", ".json", ".html"):
        raise InputError(f"this writes CSV, so {output} would be misnamed")

    from ledger.audit.history import history, write_events
    from ledger.storage.locate import open_source

    with open_source(source) as opened:
        if not (rows := list(history(opened))):
            raise InputError("this ledger has no round yet")
    if tensorboard:
        with new_folder(tensorboard) as draft:
            write_events(rows, draft)
        click.echo(
            f"wrote {tensorboard}; see it with: tensorboard --logdir {shlex.quote(str(tensorboard))}",
            err=True,
        )
    if output or not tensorboard:
        _write_csv(rows, output)


def _write_csv(rows: list[dict[str, Any]], output: Output | None) -> None:
    from ledger.payout.formats.csv import as_text

    header, writer = list(dict.fromkeys(chain.from_iterable(rows))), csv.writer(text := io.StringIO())
    writer.writerow(header)
    writer.writerows([as_text(v) if isinstance(v, str) else v for v in map(row.get, header)] for row in rows)
    printing.write(text.getvalue().encode(errors="surrogateescape"), output)
