"""Replaying rounds: every exact value must come out the same, and every measurement within its tolerance."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from contrib.meter import RATIO_TOLERANCE, TOLERANCE, UNIT, Grid, Probes, kind_of
from fl_core import exact
from fl_core.admission import find_defect
from fl_core.devices import choose_device
from fl_core.exact import Bools, Ints
from fl_core.models import ModelFile
from fl_core.tensorfile import Bytes
from ledger.audit.spot import Spot
from ledger.chain.blocks import Round
from ledger.chain.errors import Invalid, Unproven
from ledger.chain.state import Chain
from ledger.round.measurements import Playback
from ledger.round.opening import Opening, read_model
from ledger.round.play import Inputs, Outcome, Sent, play_round
from ledger.round.setup import Setup
from ledger.storage.source import Source

#: For each member: the auditor's own FedCM impact and row of scores, less the recorded ones.
Deviations = dict[str, list[int]]

_RECHECKED_AT_ONCE = 64


class Auditor:
    def __init__(self, source: Source, chain: Chain, model: str | None, device: str) -> None:
        self._source, self._layout = source, chain.layout
        self._setup = Setup.load(
            source, chain, ModelFile.read(model) if model else None, choose_device(device)
        )

    def replay(self, opening: Opening, block: Round, blobs: Mapping[bytes, Bytes]) -> Outcome:
        """Play the round again from its recorded measurements. No forward pass is made."""
        for update in block.updates:
            if (defect := find_defect(blobs[update.digest], self._layout)) != update.rejected:
                said, found = update.rejected or "admitted", defect or "sound"
                raise Invalid(
                    "admission", f"the update of {update.member} is {found}, not {said}", update.member
                )
        inputs = Inputs(
            opening,
            read_model(self._source, opening.call.base, self._layout),
            opening.history(self._source),
            {
                sent.member: Sent(sent.digest, sent.signature, blobs[sent.digest], sent.objections)
                for sent in block.updates
            },
            block.absent,
            block.secret,
            block.commitment,
        )
        outcome = play_round(self._setup.scoring, inputs, Playback(blobs[block.measurements]))
        _compare(block, outcome.block)
        return outcome

    def measure(self, outcome: Outcome, spot: Spot | None = None) -> Deviations:
        """Measure every cell of a replayed round, or a sample, and total its scores again from those."""
        recorded, evaluator = outcome.measured.grids, self._setup.evaluator
        sample = spot.draw(outcome) if spot else {}
        # The new model comes first, and decides the precision for the rest.
        first, *others = (replace(grid, wanted=sample[grid][0]) if spot else grid for grid in recorded)
        own = dict(zip(recorded, evaluator.cells([first]) + evaluator.cells(others), strict=True))
        for grid, cells in own.items():
            if spot:
                drawn, chances = sample[grid]
                self._settle(grid, recorded[grid] * drawn, cells)
                gaps = (cells - recorded[grid]) * drawn / chances  # each stands for the cells not drawn
                own[grid] = recorded[grid] + exact.fixed(gaps, 1)
            else:
                self._settle(grid, recorded[grid], cells)
        if not outcome.block.scores:
            return {}
        impacts = self._setup.scoring.impacts(outcome.scored.facts, self._ratios(outcome))
        totals = np.column_stack([impacts, outcome.scored.valuation.retotal(own)])
        return {
            entry.member: (row - [entry.fedcm, *entry.row]).tolist()
            for entry, row in zip(outcome.block.scores, totals, strict=True)
        }

    def _ratios(self, outcome: Outcome) -> Ints:
        merged = outcome.scored.facts.aggregate
        ratios = self._setup.evaluator.ratios(merged.mixture, merged.model)
        for entry, gaps in zip(outcome.block.scores, ratios - outcome.measured.layer_ratios, strict=True):
            if np.abs(gaps).max() > RATIO_TOLERANCE:
                raise Invalid(
                    "ratio", f"a FedCM ratio of {entry.member} is not what its update gives", entry.member
                )
        return ratios

    def _settle(self, grid: Grid, recorded: Ints, own: Ints) -> None:
        """Measure in float64 any cell out of tolerance before calling it forged, and correct `own`."""
        tolerance = np.array([TOLERANCE[kind_of(quantity)] for quantity in grid.quantities])[:, None]
        suspects = np.argwhere((np.abs(own - recorded) > tolerance[..., None]).any(axis=0))
        for start in range(0, len(suspects), _RECHECKED_AT_ONCE):
            batch = suspects[start : start + _RECHECKED_AT_ONCE]
            picked: Bools = np.zeros(grid.shape[1:], bool)
            picked[*batch.T] = True
            precise = self._setup.evaluator.precisely(grid, picked)
            wrong = np.argwhere(np.abs(precise - recorded[:, picked]) > tolerance)
            if len(wrong):
                quantity, cell = wrong[0]
                coalition, sample = batch[cell].tolist()
                unit = 1 if grid.quantities[quantity] == "predicted" else UNIT
                message = (
                    f"the {grid.quantities[quantity]} of sample {grid.samples[sample]} "
                    f"under {_model(grid, coalition)} "
                    f"is recorded as {recorded[quantity, coalition, sample] / unit:.6f} "
                    f"and measures {precise[quantity, cell] / unit:.6f}"
                )
                if (np.abs(precise - own[:, picked]) > tolerance // 4).any():
                    raise Unproven("precision", f"{message}, but float32 and float64 disagree here too")
                raise Invalid("measurement", message)
            own[:, picked] = precise


def _model(grid: Grid, coalition: int) -> str:
    members = np.flatnonzero(grid.mix[coalition]).tolist()
    if isinstance(grid.mixture, Probes):
        return f"the step along direction {members[0]}" if members else "the base"
    if grid.mixture.updates:
        return f"the coalition of updates {members}"
    return "the new model" if len(grid.quantities) > 1 else "the initial model"


def _compare(recorded: Round, replayed: Round) -> None:
    if (recorded.model, recorded.moments) != (replayed.model, replayed.moments):
        raise Invalid("aggregate", "the new model is not the aggregate of the admitted updates")
    if recorded.pruned != replayed.pruned:
        raise Invalid("pruned", "the pruned set is not the one that the seed and the matrices give")
    if recorded.measurements != replayed.measurements:
        raise Invalid("surplus", "the measurements hold more than the cells that the seed and rules select")
    if any(getattr(recorded, name) != getattr(replayed, name) for name in ("judge", "confidence", "notes")):
        raise Invalid("matrices", "a snapshot, or the rule's notes, do not follow from the measurements")
    for said, found in zip(recorded.scores, replayed.scores, strict=True):
        if said != found:
            field = next(name for name, value in said if value != getattr(found, name))
            raise Invalid(
                "score", f"`{field}` of {said.member} does not follow from the measurements", said.member
            )
    if recorded != replayed:
        raise Invalid("metrics", "the validation metrics do not follow from the measurements")
