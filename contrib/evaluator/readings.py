"""From outputs to the quantities that a grid asks for."""

import torch
from torch import Tensor

from contrib.evaluator.checking import LARGE, UNBOUNDED
from contrib.meter import MAX_GAIN, MAX_MARGIN, NUDGE, UNIT, Grid, Logit, Probes, Shift, Swapped
from fl_core.exact import Ints
from fl_core.modules import send
from fl_core.samples import IGNORED
from fl_core.tasks import Task

#: Both relative to 1 + the largest output. A margin under the first is a tie, and so judged wrong; float32
#: does not decide a margin under the second.
_TIE, _NEAR_TIE = 2.0**-30, 2.0**-16
#: A sample with a smaller slope says little of how far a step moves its outputs.
_LEAST_SLOPE = 2.0**-6
#: Where a small step moves a sample's outputs by more than this, so may rounding: float32 is unsure of it.
_JUMP = 8.0


def read_models(task: Task, outputs: Tensor, labels: Tensor, samples: Ints, grid: Grid) -> Tensor:
    """From [coalition, sample, output] to [quantity, coalition, sample], and then where float32 is unsure.

    `labels` are those of the whole validation set.
    """
    targets = labels[send(samples, labels.device)]
    if outputs.shape[-1] < 64:  # so that the processor's vectors run along the samples
        outputs = outputs.mT.contiguous().mT
    reach = outputs.abs().amax(-1)
    sound, unsure = reach <= UNBOUNDED, ~(reach <= LARGE)
    readings = []
    for quantity in grid.quantities:
        if quantity == "loss" or isinstance(quantity, Swapped):
            taken = targets if quantity == "loss" else labels[send(quantity.partners[samples], labels.device)]
            value = torch.where(sound, task.loss(outputs, taken), torch.inf).clamp(0, task.loss_cap)
        elif quantity == "confidence":
            value = torch.where(sound, task.confidence(outputs, targets), 0)
        elif isinstance(quantity, Logit):
            value = torch.where(sound, outputs[..., quantity.label], 0).clamp(-MAX_MARGIN, MAX_MARGIN)
        elif quantity in ("predicted", "dice"):
            classes, close = _predicted(task.by_position(outputs), reach)
            unsure |= close
            value = classes[..., 0] / UNIT if quantity == "predicted" else _dice(task, classes, targets)
            value = torch.where(sound, value, 0).to(outputs.dtype)
        elif quantity == "margin":
            value = torch.where(sound, task.margin(outputs, targets), -torch.inf).clamp(
                -MAX_MARGIN, MAX_MARGIN
            )
        else:
            margin = task.margin(outputs, targets) / (1 + reach)
            unsure |= margin.abs() < _NEAR_TIE
            value = (sound & (margin > _TIE)).to(outputs.dtype)
        readings.append((value * UNIT).round())
    return torch.stack([*readings, unsure]).int()


def _predicted(outputs: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's class, which is the first of those that tie; and the samples that have a near-tie."""
    behind = (outputs.amax(-1, keepdim=True) - outputs) / (1 + reach[..., None, None])
    return (behind <= _TIE).byte().argmax(-1), ((behind < _NEAR_TIE).sum(-1) > 1).any(-1)


def _dice(task: Task, classes: Tensor, targets: Tensor) -> Tensor:
    """The mean over the classes, but the first, that the mask or the prediction has; 1 if there is none."""
    truth = targets.flatten(1).expand_as(classes)
    counted, truth = (truth != IGNORED).long(), truth.clamp(min=0)

    def areas(of: Tensor, where: Tensor) -> Tensor:
        return of.new_zeros(*of.shape[:2], task.outputs // task.positions).scatter_add_(-1, of, where)[
            ..., 1:
        ]

    both, either = areas(truth, counted * (truth == classes)), areas(truth, counted) + areas(classes, counted)
    present = (either > 0).sum(-1)
    return torch.where(present > 0, (2 * both / either.clamp(min=1)).sum(-1) / present.clamp(min=1), 1)


def slope_of(task: Task, targets: Tensor, probes: Probes, base: Tensor) -> Tensor:
    """[sample, output], as if the model had no output for a label that no sample has."""
    if len(probes.absent):
        base = task.by_position(base).index_fill(-1, send(probes.absent, base.device), -UNBOUNDED).flatten(-2)
    return task.slope(base[None], targets)[0]


def summarise_base(task: Task, base: Tensor, slope: Tensor, probes: Probes) -> Tensor:
    """[row, sample]: the largest output, the slope's size, the sharpening, and each shift."""
    pots = send(probes.pots, base.device)
    raised = pots == torch.arange(int(probes.pots.max()) + 1, device=base.device)[:, None]
    shifts = raised.to(base.dtype) @ task.by_position(slope).sum(-2)[:, : len(pots)].T
    rows = base.abs().amax(-1), slope.abs().sum(-1), (slope * base).sum(-1) * NUDGE
    return torch.cat([torch.stack(rows), shifts * NUDGE])


def read_probes(task: Task, outputs: Tensor, base: Tensor, targets: Tensor, grid: Grid) -> Tensor:
    """As `read_models`. `base` has the base's outputs on the same samples."""
    assert isinstance(grid.mixture, Probes)
    slope, change = slope_of(task, targets, grid.mixture, base), outputs - base
    summary = summarise_base(task, base, slope, grid.mixture)
    reach = torch.maximum(outputs.abs().amax(-1), summary[0])
    moves = task.by_position(change).abs().amax(-1).mean(-1)
    readings = _probed((slope * change).sum(-1), moves, summary, reach, grid)
    readings[-1] |= (moves > _JUMP).any(0)
    return readings


def read_rates(gains: Tensor, summary: Tensor, grid: Grid) -> Tensor:
    """The same from [direction, sample] gains to first order, and what `summarise_base` gave."""
    moves = gains.abs() / summary[1].clamp(min=_LEAST_SLOPE)
    return _probed(gains, moves, summary, torch.where(gains.isfinite(), summary[0], torch.inf), grid)


def _probed(gains: Tensor, moves: Tensor, summary: Tensor, reach: Tensor, grid: Grid) -> Tensor:
    named = {"gain": gains, "move": moves, "sharpening": summary[2]}
    rows = [
        summary[3 + each.pot] if isinstance(each, Shift) else named[str(each)] for each in grid.quantities
    ]
    values = torch.stack([row.expand_as(gains) for row in rows])
    readings = (torch.where(reach <= UNBOUNDED, values, 0).clamp(-MAX_GAIN, MAX_GAIN) * UNIT).round()
    return torch.cat([readings, ~(reach <= LARGE)[None]]).int()
