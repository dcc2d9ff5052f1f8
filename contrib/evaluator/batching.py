"""Putting small grids together, and cutting large ones up, so that each call has about `most` cells."""

from collections.abc import Iterator, Sequence

import numpy as np

from contrib.meter import Grid
from fl_core.exact import Ints


def batches(grids: Sequence[Grid], most: int) -> Iterator[list[Grid]]:
    """Runs of whole grids that are alike in shape, as an estimator's shards are."""
    batch = [grids[0]]
    for grid in grids[1:]:
        first = batch[0]
        whole = grid.wanted is None and first.wanted is None and grid.size and first.size
        alike = grid.quantities == first.quantities and len(grid.mix) == len(first.mix)
        if (
            whole
            and alike
            and abs(len(grid.samples) - len(first.samples)) <= 1
            and (len(batch) + 1) * grid.size <= most
        ):
            batch.append(grid)
        else:
            yield batch
            batch = [grid]
    yield batch


def row_runs(grid: Grid, most: int) -> list[Ints]:
    """The coalitions that have any cell to measure."""
    counts = (
        np.full(len(grid.mix), len(grid.samples))
        if grid.wanted is None
        else np.count_nonzero(grid.wanted, axis=1)
    )
    rows = np.flatnonzero(counts)
    calls = (np.cumsum(counts[rows]) - counts[rows]) // max(most, 1)
    return np.split(rows, np.flatnonzero(np.diff(calls)) + 1) if len(rows) else []
