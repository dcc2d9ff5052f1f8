"""From outputs to the quantities that a grid asks for."""

import numpy as np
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


def slope_of(task: Task, base: Tensor, targets: Tensor, probes: Probes) -> Tensor:
    """[1, sample, output], as if the model had no output for a label that no sample has."""
    if len(probes.absent):
        base = task.by_position(base).index_fill(-1, send(probes.absent, base.device), -UNBOUNDED).flatten(-2)
    return task.slope(base[None], targets)


def read_probes(task: Task, outputs: Tensor, base: Tensor, targets: Tensor, grid: Grid) -> Tensor:
    """As `read_models`. `base` has the base's outputs on the same samples."""
    assert isinstance(grid.mixture, Probes)
    pots = grid.mixture.pots
    reach = torch.maximum(outputs.abs().amax(-1), base.abs().amax(-1))
    slope, change = slope_of(task, base, targets, grid.mixture), outputs - base
    by_class, readings = task.by_position(slope).sum(-2), []
    for quantity in grid.quantities:
        if isinstance(quantity, Shift):
            value = by_class[..., send(np.flatnonzero(pots == quantity.pot), base.device)].sum(-1) * NUDGE
        elif quantity == "sharpening":
            value = (slope * base).sum(-1) * NUDGE
        elif quantity == "move":
            value = task.by_position(change).abs().amax(-1).mean(-1)
        else:
            value = (slope * change).sum(-1)
        readings.append((torch.where(reach <= UNBOUNDED, value, 0).clamp(-MAX_GAIN, MAX_GAIN) * UNIT).round())
    return torch.stack([*readings, ~(reach <= LARGE)]).int()
