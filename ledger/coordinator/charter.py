"""What a coordinator decides before round 1, and the genesis block that records it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import ValidationError
from torch import nn

from contrib.registry import rule_for
from fl_core.admission import find_defect
from fl_core.errors import InputError
from fl_core.freezing import freeze, split_layout
from fl_core.initial import initial_module
from fl_core.models import ModelFile, make_module, name_or_file, usual_model
from fl_core.modules import capture
from fl_core.precision import narrowed, narrowest
from fl_core.preprocessing import DataSpec
from fl_core.readers.names import listing
from fl_core.samples import Samples
from fl_core.schema import explain
from fl_core.tasks import task_of
from fl_core.tensorfile import Bytes
from fl_core.trials import settle_spectral_norms, try_model, try_new_model
from ledger.chain.blocks import Frozen, Genesis, Member, ModelSpec, TaskSpec, ValidationSpec
from ledger.chain.formats import FORMAT
from ledger.chain.keys import sha256
from ledger.chain.run_rules import Rules
from ledger.chain.task_file import MAX_TASK_BYTES, SALT_BYTES, encode_task
from ledger.coordinator.config import RunConfig, check_schedule
from ledger.coordinator.defaults import suited_rules, with_loss, with_probes, with_source
from ledger.coordinator.previous import Previous
from ledger.round.setup import pots_of


@dataclass(frozen=True)
class Charter:
    members: Sequence[Member]
    #: A built-in model's name or the file that defines the model, and what `make_module` made of it. That
    #: has the initial weights, and its parameters that need no gradient are frozen.
    model: str | ModelFile
    module: nn.Module
    data: DataSpec
    validation: Samples
    rules: Rules = field(default_factory=Rules)
    simulated: bool = False
    #: The tensors that the starting weights did not give.
    fresh: Sequence[str] = ()
    #: The witness policy, as genesis holds it.
    witnesses: str | None = None
    previous: Previous | None = None

    @classmethod
    def of(
        cls,
        config: RunConfig,
        members: Sequence[Member],
        data: DataSpec,
        validation: Samples,
        *,
        simulated: bool,
    ) -> Self:
        if config.previous:
            config.refuse_taken_over("weights", "freeze", "lora", "class_weights")
            (previous := Previous.read(config.previous)).require_alike(data)
            model, module = previous.module(config.model)
            rules = suited_rules(config.rules, model, previous.data)
            return cls(members, model, module, previous.data, validation, rules, simulated, previous=previous)
        if data.pretrained:  # the run is being resumed: its weights are in the ledger, and no hub is asked
            module = make_module(name := data.pretrained.name, data)
            freeze(module, config.freeze)
            return cls(
                members, name, module, data, validation, suited_rules(config.rules, name, data), simulated
            )
        model = name_or_file(config.model) if config.model else usual_model(data)
        data = with_source(data, config)
        rules = suited_rules(config.rules, model, data)
        module, fresh = initial_module(model, data, config.seed, config.weights, config.freeze)
        data = with_loss(data, config, module, validation)
        model = data.pretrained.name if data.pretrained else model
        return cls(members, model, module, data, validation, rules, simulated, fresh)

    def genesis(
        self, coordinator: bytes, nonce: bytes, commitment: bytes
    ) -> tuple[Genesis, dict[bytes, Bytes]]:
        """The block and its blobs."""
        check_schedule(self.rules, len(self.members))
        try:
            self.validation.check(self.data)
        except ValueError as error:
            raise InputError(f"the validation set is unusable: {error}") from error
        task_of(self.data, self.module)
        try_model(self.module, self.data, self.validation)
        settle_spectral_norms(self.module, self.validation)
        moving, frozen = (capture(self.module.state_dict(), part) for part in split_layout(self.module))
        if not moving.layout.layers:
            raise InputError("every parameter of the model is frozen, so there is nothing to train")
        try_new_model(self.module, self.data, self.validation)
        for weights in (moving, frozen):
            if defect := find_defect(weights.data, weights.layout):
                raise InputError(f"the starting weights are unusable: {defect}")
        validation, precision = self.validation.encode(), narrowest(frozen)
        stored = narrowed(frozen, precision)
        name, code = (
            (self.model, None) if isinstance(self.model, str) else (self.model.factory, self.model.digest)
        )
        try:
            fixed = frozen.layout.tensors
            outline, task = encode_task(self.task, os.urandom(SALT_BYTES))
            genesis = Genesis(
                format=FORMAT,
                nonce=nonce,
                coordinator=coordinator,
                simulated=self.simulated,
                members=tuple(self.members),
                model=ModelSpec(
                    name=name,
                    code=code,
                    tensors=moving.layout.tensors,
                    frozen=Frozen(digest=sha256(stored), tensors=fixed, precision=precision)
                    if fixed
                    else None,
                ),
                weights=sha256(moving.data),
                task=outline,
                validation=ValidationSpec(
                    digest=sha256(validation),
                    samples=len(self.validation),
                    shape=self.data.inputs.shape,
                    label_shape=self.data.label_shape,
                ),
                rules=with_probes(self.rules, self.module, self.validation),
                commitment=commitment,
                witnesses=self.witnesses,
            )
        except ValidationError as error:
            raise InputError(f"genesis cannot hold this run: {explain(error)}") from error
        if len(task) > MAX_TASK_BYTES:
            raise InputError("the columns, categories and words take more than 32 MiB; leave some out")
        blobs = {outline.digest: task, genesis.weights: moving.data, genesis.validation.digest: validation}
        blobs |= {genesis.model.frozen.digest: stored} if genesis.model.frozen else {}
        return self.previous.followed_by(genesis, blobs) if self.previous else (genesis, blobs)

    @property
    def resolution(self) -> str | None:
        """How finely the validation set can tell members apart, if the rule can say."""
        counts = np.bincount(task_of(self.data, self.module).groups(self.validation.y))
        found = rule_for(self.rules.scoring, self.task.pot_count).resolution(counts.tolist())
        if found and self.data.kind == "classification":
            present = set(self.validation.y.tolist())
            if absent := [name for at, name in enumerate(self.data.classes) if at not in present]:
                return f"{found}. None is of the class {listing(absent)}, so knowing it earns nothing"
        return found

    @property
    def task(self) -> TaskSpec:
        return TaskSpec(
            **dict(self.data)
            | {"pots": pots_of(self.data, task_of(self.data, self.module), self.validation, self.rules)}
        )
