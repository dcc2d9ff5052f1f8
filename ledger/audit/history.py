"""Each round's metrics and scores, as a table and for TensorBoard. Only the chain's rules are checked."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contrib.scoring_rules import SCORE_UNIT
from ledger.audit.inspection import metrics_from_loss, round_figures
from ledger.chain.blocks import Round
from ledger.extras import needing
from ledger.storage.source import Source, walk

_OF_A_MEMBER = ("shapley", "fedcm", "share")


def history(source: Source) -> Iterator[dict[str, Any]]:
    """A row for each admitted update, with its round's metrics. A round without any has one too."""
    nobody: Any = (None,) * 4
    for chain, block, _ in walk(source):
        if not isinstance(block, Round):
            continue
        figures, shares = round_figures(chain, block), chain.accounts.shares()
        row = {name: figures[name] for name in ("round", "loss", "accuracy")} | figures["measures"]
        row |= metrics_from_loss(chain.genesis.task, row["loss"])
        scored = chain.genesis.rules.scoring.scores(block.round)
        members = [
            (
                entry.member,
                entry.value if scored else None,
                entry.fedcm / SCORE_UNIT,
                float(shares[entry.member]),
            )
            for entry in block.scores
        ]
        for member in members or [nobody]:
            yield row | dict(zip(("member", *_OF_A_MEMBER), member, strict=True))


def write_events(rows: list[dict[str, Any]], folder: Path) -> None:
    with needing("tensorboard"):
        from tensorboard.summary import Writer

    scalars = {
        (f"{name}/{row['member']}" if name in _OF_A_MEMBER else f"validation/{name}", row["round"]): value
        for row in rows
        for name, value in row.items()
        if name not in ("round", "member") and value is not None
    }
    writer = Writer(str(folder))
    for (tag, number), value in scalars.items():
        writer.add_scalar(tag, value, number)
    writer.close()
