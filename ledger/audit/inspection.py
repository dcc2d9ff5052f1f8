"""`ledger show`: a run or a block as plain data, and a round's snapshots as files."""

import csv
import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from contrib.meter import UNIT
from fl_core.errors import InputError
from fl_core.preprocessing import DataSpec
from ledger.audit.verdict import describe
from ledger.chain import keys
from ledger.chain.blocks import Block, Round, TaskOutline
from ledger.chain.state import Chain
from ledger.round.snapshots import read_snapshot
from ledger.storage.outputs import Output
from ledger.storage.source import Source, walk

_MOST_LOG_PERPLEXITY = 32  # no honest loss is near it, and a forged one would overflow


def summarise(source: Source) -> dict[str, Any]:
    """The chain's rules are checked on the way. Nothing else is."""
    blocks = []
    for chain, block, _ in walk(source):
        blocks.append({"height": chain.size - 1, "type": block.type, "hash": chain.tip.hex()})
        if isinstance(block, Round):
            blocks[-1] |= round_figures(chain, block)
    shares, fedcm = chain.accounts.shares(), chain.accounts.by_fedcm()
    members = [
        {"id": name, "key": keys.fingerprint(seat.key), "samples": seat.samples, "active": seat.active}
        | {"share": float(shares.get(name, 0)), "fedcm": float(fedcm.get(name, 0))}
        for name, seat in chain.roster.seats.items()
    ]
    genesis = chain.genesis
    about = {
        "model": genesis.model.name,
        "rules": genesis.rules.model_dump(),
        "verifier_key": str(chain.note_key),
    }
    return describe(chain) | about | {"members": members, "history": blocks}


def round_figures(chain: Chain, block: Round) -> dict[str, Any]:
    samples, metrics = chain.genesis.validation.samples, block.metrics
    return {
        "round": block.round,
        "accuracy": metrics.correct / samples,
        "loss": metrics.loss / UNIT / samples,
        "measures": metrics.measures,
        "admitted": len(block.scores),
        "invited": len(block.invited),
        "pruned": metrics.pruned,
        "cells": metrics.cells,
    }


def metrics_from_loss(task: DataSpec | TaskOutline, loss: float) -> dict[str, float]:
    """The task's usual metric, if the mean loss gives it: `rmse` or `perplexity`."""
    if task.own_loss:
        return {}
    if task.kind == "regression":
        return {"rmse": math.sqrt(loss)}
    if task.kind in ("next-word", "language-model"):
        return {"perplexity": math.exp(min(loss, _MOST_LOG_PERPLEXITY))}
    return {}


def find_block(source: Source, height: int) -> tuple[Chain, Block]:
    for chain, block, _ in walk(source):
        if chain.size - 1 == height:
            return chain, block
    raise InputError(f"there is no block {height}; this ledger has blocks 0 to {chain.size - 1}")


def save_snapshots(source: Source, chain: Chain, block: Block, folder: Path, force: bool) -> list[Path]:
    """One CSV file each, with a line for each validation sample and a column for each of the round's rows."""
    if not isinstance(block, Round):
        raise InputError(f"block {chain.size - 1} is a {block.type}, and only a round has matrices")
    snapshot = read_snapshot(source, block, chain.genesis.validation.samples)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, rows in snapshot._asdict().items():
        values = np.round(rows / UNIT, 6) if name == "confidence" else rows.astype(int)
        paths.append(folder / f"round-{block.round}-{name}.csv")
        writer = csv.writer(text := io.StringIO())
        writer.writerow(["sample", *(f"row {index}" for index in range(len(rows)))])
        writer.writerows([sample, *line] for sample, line in enumerate(values.T.tolist()))
        Output(paths[-1], force).write(text.getvalue().encode())
    return paths
