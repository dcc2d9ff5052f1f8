"""What genesis says of the model, the task and the validation set, as objects that can be run."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from contrib.evaluator.evaluator import Evaluator
from contrib.pots import Pots, assign_pots
from contrib.valuation import Valuer
from fl_core.admission import find_defect
from fl_core.errors import InputError
from fl_core.exact import Ints
from fl_core.models import ModelFile, build_model
from fl_core.modules import layout_of
from fl_core.samples import Samples
from fl_core.tasks import Classification, Task
from ledger.chain.blocks import Genesis, TaskSpec
from ledger.chain.errors import Invalid, Unproven
from ledger.chain.rules import Rules
from ledger.chain.state import Chain
from ledger.run.opening import read_model
from ledger.sources.source import Source, read_blobs


@dataclass(frozen=True)
class Scene:
    module: nn.Module
    task: Task
    valuer: Valuer
    evaluator: Evaluator

    @classmethod
    def load(cls, source: Source, chain: Chain, model_file: ModelFile | None, device: torch.device) -> Self:
        """Checks everything in genesis that needs its blobs."""
        genesis, task = chain.genesis, task_of(chain.genesis.task)
        blobs, spec = read_blobs(source, genesis, chain), genesis.validation
        if defect := find_defect(read_model(source, genesis.weights, chain.layout).data, chain.layout):
            raise Invalid("initial-weights", f"the initial weights would be rejected as an update: {defect}")
        try:
            validation = Samples.decode(blobs[spec.digest], spec.samples, spec.shape)
            check_samples(validation, task)
        except ValueError as error:
            raise Invalid("validation", f"the validation set is unusable: {error}") from error
        groups = task.groups(validation.y)
        if genesis.task.pots != pots_of(groups, task, genesis.rules):
            raise Invalid("pots", "the classes' pots are not those that the validation set gives")
        module = _module(genesis, model_file)
        valuer = Valuer(
            genesis.rules.scoring, Pots(np.array(genesis.task.pots)[groups]), genesis.rules.rounds
        )
        return cls(module, task, valuer, Evaluator(module, task, validation, device))


def task_of(spec: TaskSpec) -> Task:
    return Classification(len(spec.classes))


def pots_of(groups: Ints, task: Task, rules: Rules) -> tuple[int, ...]:
    """The papers' game has a single pot."""
    return tuple(assign_pots(groups, task.outputs)) if rules.scoring.game == "loss" else (0,) * task.outputs


def check_samples(samples: Samples, task: Task) -> None:
    if not np.isfinite(samples.x).all() or samples.y.min() < 0 or samples.y.max() >= task.outputs:
        raise ValueError(f"its inputs must be finite and its labels from 0 to {task.outputs - 1}")


def _module(genesis: Genesis, file: ModelFile | None) -> nn.Module:
    spec = genesis.model
    if spec.code is not None:
        if file is None or (file.digest, file.factory) != (spec.code, spec.name):
            raise Unproven(
                "model-file",
                f"this ledger's model needs --model FILE.py:{spec.name}, "
                f"where FILE.py has SHA-256 {spec.code.hex()}",
            )
        module = file.build()
        _check_tensors(genesis, module)
        return module
    arguments = spec.name, genesis.validation.shape, len(genesis.task.classes)
    try:
        with torch.device("meta"):  # takes no memory, whatever size a ledger claims
            _check_tensors(genesis, build_model(*arguments))
    except (InputError, ValueError):
        _check_tensors(genesis, nn.Identity())
    return build_model(*arguments)


def _check_tensors(genesis: Genesis, module: nn.Module) -> None:
    if layout_of(module).tensors != genesis.model.tensors:
        raise Invalid("model", f"the tensors in genesis are not those of the model {genesis.model.name}")
