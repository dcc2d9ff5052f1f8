"""`python -m benchmarks.papers EXPERIMENT`."""

import json
from pathlib import Path
from typing import Any

import click

from benchmarks.papers import dpvs, fedcm
from benchmarks.papers.setting import DATA, Setting
from fl_core.devices import choose_device
from fl_core.errors import InputError

EXPERIMENTS = {
    "dpvs-easy": dpvs.easy_samples,
    "dpvs-time": dpvs.time_by_strategy,
    "dpvs-gap": dpvs.accuracy_gap,
    "dpvs-tables": dpvs.tables,
    "fedcm-images": fedcm.images,
    "fedcm-text": fedcm.text,
}


@click.command()
@click.argument("experiment", type=click.Choice(list(EXPERIMENTS)))
@click.option("--data", multiple=True, metavar="NAME=PATH", help=f"NAME is one of {', '.join(DATA)}.")
@click.option("--size", type=click.Choice(["small", "medium", "paper"]), default="small", show_default=True)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="build/papers", show_default=True
)
def main(experiment: str, data: tuple[str, ...], size: str, device: str, seed: int, out: Path) -> None:
    """Print one experiment's table, and write it as JSON beside its plot."""
    paths = {}
    for name, _, path in (pair.partition("=") for pair in data):
        if name not in DATA or not path:
            raise click.UsageError(f"--data takes NAME=PATH, where NAME is one of {', '.join(DATA)}")
        paths[name] = Path(path)
    out.mkdir(parents=True, exist_ok=True)
    try:
        setting = Setting(size, paths, choose_device(device), seed)
        began = setting.clock()
        caption, rows, figure = EXPERIMENTS[experiment](setting)
    except InputError as error:
        raise click.UsageError(str(error)) from error
    about = {
        "size": size,
        "device": setting.device.type,
        "seed": seed,
        "seconds": round(setting.clock() - began),
    }
    stem = out / f"{experiment}-{size}"
    stem.with_suffix(".json").write_text(json.dumps({"caption": caption, **about, "rows": rows}, indent=2))
    figure.suptitle(caption, fontsize="medium", wrap=True)
    figure.savefig(stem.with_suffix(".png"), dpi=90)
    columns = [name for name, value in rows[0].items() if not isinstance(value, list)]
    click.echo(f"{caption} ({', '.join(f'{name} {value}' for name, value in about.items())})\n")
    for cells in (
        columns,
        ["---"] * len(columns),
        *([_written(row[name]) for name in columns] for row in rows),
    ):
        click.echo(f"| {' | '.join(cells)} |")


def _written(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


if __name__ == "__main__":
    main()
