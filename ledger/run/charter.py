"""What a coordinator decides before round 1, and the genesis block that records it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from fl_core.errors import InputError
from fl_core.models import ModelFile
from fl_core.modules import capture, layout_of
from fl_core.samples import Samples
from fl_core.tasks import Classification
from fl_core.tensorfile import Bytes
from ledger.chain.blocks import Genesis, Member, ModelSpec, TaskSpec, ValidationSpec
from ledger.chain.keys import sha256
from ledger.chain.rules import Rules
from ledger.run.scene import check_samples, pots_of


@dataclass(frozen=True)
class Charter:
    members: Sequence[Member]
    #: A built-in model's name or the file that defines the model, and an instance with the initial weights.
    model: str | ModelFile
    module: nn.Module
    classes: Sequence[str]
    validation: Samples
    rules: Rules = field(default_factory=Rules)
    simulated: bool = False

    def genesis(
        self, coordinator: bytes, nonce: bytes, commitment: bytes
    ) -> tuple[Genesis, dict[bytes, Bytes]]:
        """The block and its blobs."""
        self._try_the_model()
        layout, task = layout_of(self.module), Classification(len(self.classes))
        weights, validation = capture(self.module.state_dict(), layout).data, self.validation.encode()
        name, code = (
            (self.model, None) if isinstance(self.model, str) else (self.model.factory, self.model.digest)
        )
        pots = pots_of(task.groups(self.validation.y), task, self.rules)
        genesis = Genesis(
            nonce=nonce,
            coordinator=coordinator,
            simulated=self.simulated,
            members=tuple(self.members),
            model=ModelSpec(name=name, code=code, tensors=layout.tensors),
            weights=sha256(weights),
            task=TaskSpec(kind="classification", classes=tuple(self.classes), pots=pots),
            validation=ValidationSpec(
                digest=sha256(validation), samples=len(self.validation), shape=self.validation.x.shape[1:]
            ),
            rules=self.rules,
            commitment=commitment,
        )
        return genesis, {genesis.weights: weights, genesis.validation.digest: validation}

    def _try_the_model(self) -> None:
        """Find a model that does not suit the data before anything is written."""
        try:
            check_samples(self.validation, Classification(len(self.classes)))
        except ValueError as error:
            raise InputError(f"the validation set is unusable: {error}") from error
        probe, training = torch.tensor(self.validation.x[:2], dtype=torch.float32), self.module.training
        try:
            with torch.no_grad():
                shape = tuple(self.module.eval()(probe.to(next(self.module.parameters()).device)).shape)
        except Exception as error:  # the model's own code may raise anything
            raise InputError(
                f"the model cannot take samples of shape {tuple(probe.shape[1:])}: {error}"
            ) from error
        finally:
            self.module.train(training)
        if shape != (len(probe), len(self.classes)):
            raise InputError(
                f"the model gives outputs of shape {shape[1:]}, and there are {len(self.classes)} classes"
            )
