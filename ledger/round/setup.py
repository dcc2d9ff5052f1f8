"""What genesis says of the model, the task and the validation set, as objects that can be run."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from contrib.evaluator.evaluator import Evaluator
from contrib.metrics import Measures
from contrib.pots import Pots, assign_pots
from contrib.scoring import Scoring
from fl_core import pretrained
from fl_core.admission import find_defect
from fl_core.devices import repeatable
from fl_core.errors import InputError
from fl_core.freezing import pin
from fl_core.models import Hollow, ModelFile, make_module
from fl_core.modules import layout_of
from fl_core.precision import widened
from fl_core.preprocessing import DataSpec
from fl_core.samples import Samples
from fl_core.tasks import Task, task_of
from fl_core.trials import try_model
from fl_core.weights import Weights
from ledger.chain.blocks import ModelSpec, TaskSpec
from ledger.chain.errors import Invalid, Unproven
from ledger.chain.formats import FORMATS
from ledger.chain.run_rules import Rules
from ledger.chain.state import Chain
from ledger.round.opening import read_model
from ledger.storage.blobs import BlobRef, read_blob, read_blobs, read_task
from ledger.storage.source import Source


@dataclass(frozen=True)
class Setup:
    module: nn.Module
    spec: TaskSpec
    task: Task
    validation: Samples
    scoring: Scoring
    evaluator: Evaluator

    @classmethod
    def load(cls, source: Source, chain: Chain, model_file: ModelFile | None, device: torch.device) -> Self:
        """Checks everything in genesis that needs its blobs."""
        genesis, rules = chain.genesis, chain.genesis.rules
        blobs, held = read_blobs(source, genesis, chain), genesis.validation
        spec = read_task(source, genesis)
        if defect := find_defect(read_model(source, genesis.weights, chain.layout).data, chain.layout):
            raise Invalid("initial-weights", f"the initial weights would be rejected as an update: {defect}")
        try:
            validation = Samples.decode(blobs[held.digest], held.samples, held.shape, held.label_shape)
            validation.check(spec)
        except ValueError as error:
            raise Invalid("validation", f"the validation set is unusable: {error}") from error
        module = restore(genesis.model, spec, model_file, read_frozen(source, genesis.model))
        try:
            try_model(module, spec, validation)
            task = task_of(spec, module)
        except InputError as error:
            raise Invalid("model", str(error)) from error
        if spec.pots != pots_of(spec, task, validation, rules):
            raise Invalid("pots", "the classes' pots are not those that the validation set gives")
        pots = Pots.of(np.array(spec.pots), task, validation.y)
        measures = (
            Measures(task.metric, validation.y) if task.metric and FORMATS[genesis.format].measures else None
        )
        scoring = Scoring(rules.scoring, rules.aggregation, pots, chain.rule, rules.rounds, measures)
        return cls(module, spec, task, validation, scoring, Evaluator(module, task, validation, device))


def pots_of(spec: DataSpec, task: Task, validation: Samples, rules: Rules) -> tuple[int, ...]:
    return tuple(assign_pots(task.groups(validation.y), len(spec.classes), rules.scoring))


def read_frozen(source: Source, model: ModelSpec) -> Weights | None:
    if model.frozen is None:
        return None
    layout = model.frozen.layout
    data = read_blob(source, BlobRef(model.frozen.digest, "the frozen tensors", layout.file_size))
    frozen = widened(data, layout, model.frozen.precision)
    if defect := find_defect(frozen.data, layout) if frozen else "wrong shape":
        raise Invalid("initial-weights", f"the frozen tensors would be rejected as an update: {defect}")
    return frozen


def restore(model: ModelSpec, data: DataSpec, file: ModelFile | None, frozen: Weights | None) -> nn.Module:
    """The module that a record describes, with its frozen tensors in place. The rest are yet to be loaded.

    A record is not trusted: no code runs but the caller's `file`, and nothing is allocated for a model whose
    tensors are not the listed ones.
    """
    if model.code is None:
        if file:
            raise InputError(f"this ledger's model is the built-in {model.name}; leave --model out")
        if data.pretrained:  # that it is not installed is no fault of the ledger's
            pretrained.library(data.pretrained.library)
        try:
            with pretrained.hollow() if data.pretrained else Hollow():
                _check_tensors(model, make_module(model.name, data))
        except InputError as error:
            raise Invalid("model", str(error)) from error
    elif file is None or (file.digest, file.factory) != (model.code, model.name):
        raise Unproven(
            "model-file",
            f"this ledger's model needs --model FILE.py:{model.name}, "
            f"where FILE.py has SHA-256 {model.code.hex()}",
        )
    with repeatable(0, torch.device("cpu")):
        module = make_module(file or model.name, data)
    _check_tensors(model, module)
    if frozen:
        pin(module, frozen)
    return module.requires_grad_()


def _check_tensors(model: ModelSpec, module: nn.Module) -> None:
    own, frozen = layout_of(module).tensors, set(model.frozen.tensors if model.frozen else ())
    if not frozen <= set(own) or tuple(spec for spec in own if spec not in frozen) != model.tensors:
        raise Invalid("model", f"the tensors in genesis are not those of the model {model.name}")
