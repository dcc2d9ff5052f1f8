"""A round's model apart from its ledger: as one safetensors file, and at work on new samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from pydantic import ValidationError
from torch import nn

from fl_core import pretrained
from fl_core.adapter import own_module
from fl_core.devices import choose_device, true_float32
from fl_core.errors import InputError
from fl_core.initial import CARD
from fl_core.models import ModelFile
from fl_core.modules import capture, state_dict
from fl_core.precision import Precision, narrowed, narrowest
from fl_core.predictions import Prediction, Predictor
from fl_core.schema import Record, explain
from fl_core.weights import Layout, Weights
from ledger.chain.blocks import Count, Digest, Genesis, ModelSpec, Round, TaskSpec
from ledger.chain.errors import Invalid, documented
from ledger.chain.keys import sha256
from ledger.round.opening import read_model
from ledger.round.setup import read_frozen, restore
from ledger.storage.blobs import read_task
from ledger.storage.locate import open_source
from ledger.storage.outputs import new_folder
from ledger.storage.source import walk

_CPU = torch.device("cpu")
_BATCH, _MOST_OUTPUTS = 64, 2**24


class Card(Record):
    """The exported file's metadata. It names no member and no amount."""

    ledger: Digest
    round: Count
    #: The block that records this model, and the digest that it gives for the tensors that are not frozen.
    height: Count
    block: Digest
    weights: Digest
    model: ModelSpec
    task: TaskSpec


@dataclass(frozen=True)
class Trained:
    card: Card
    weights: Weights
    frozen: Weights | None
    #: The first round in which training diverged, if the ledger shows one up to this model's.
    diverged: int | None = None

    @classmethod
    def of_round(cls, location: str | Path, number: int | None) -> Self:
        """The last round by default; round 0 is the initial model. The chain and the digests are checked."""
        with open_source(location) as source:
            found = None
            for chain, block, _ in walk(source):
                if isinstance(block, Genesis | Round) and number in (None, chain.rounds):
                    found = (
                        {"round": chain.rounds, "height": chain.size - 1},
                        chain.tip,
                        chain.model,
                        chain.diverged,
                    )
            if found is None:
                raise InputError(f"this ledger has rounds 0 to {chain.rounds}, and no round {number}")
            place, tip, digest, diverged = found
            model, task = chain.genesis.model, read_task(source, chain.genesis)
            card = Card(ledger=chain.id, block=tip, weights=digest, model=model, task=task, **place)
            return cls(card, read_model(source, digest, chain.layout), read_frozen(source, model), diverged)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                if (text := (file.metadata() or {}).get(CARD)) is None:
                    raise InputError(f"{path} has no preprocessing in it; export it with `ledger model`")
            card, tensors = Card.model_validate_json(text), safetensors.torch.load_file(path)
        except (OSError, safetensors.SafetensorError, ValidationError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"cannot read the model {path}: {cause}") from error

        def part(layout: Layout, digest: bytes, precision: Precision = "F32") -> Weights:
            whole = all(
                spec.name in tensors and tensors[spec.name].shape == spec.shape for spec in layout.tensors
            )
            if not whole or len(layout.spans) < len(layout.tensors):
                raise Invalid("weights", f"{path} does not have the tensors that it lists")
            stored = narrowed(weights := capture(tensors, layout), precision)
            if sha256(stored) != digest or precision not in ("F32", narrowest(weights)):
                raise Invalid("weights", f"the tensors in {path} are not those of block {card.height}")
            return weights

        frozen = (
            part(listed.layout, listed.digest, listed.precision) if (listed := card.model.frozen) else None
        )
        return cls(card, part(Layout(card.model.tensors), card.weights), frozen)

    def encode(self) -> bytes:
        """The same round always gives the same bytes. A tied tensor is stored under its first name."""
        tensors = {name: tensor.clone() for name, tensor in self._state().items()}
        return safetensors.torch.save(tensors, {CARD: self.card.model_dump_json()})

    @documented()
    def module(self, model: str | None = None) -> nn.Module:
        """Ready for inference. `model` is `FILE.py:FACTORY`, for one that is not built in."""
        return own_module(self._restored(model))

    @documented()
    def predict(self, path: str | Path, model: str | None = None, device: str = "auto") -> list[Prediction]:
        from fl_core.readers.files import read_inputs

        place, task = choose_device(device), self.card.task
        module, predictor, predictions = self._restored(model).to(place), Predictor(task), list[Prediction]()
        names, x = read_inputs(task, Path(path))
        step = min(max(_MOST_OUTPUTS // (task.positions * task.outputs), 1), _BATCH)
        with torch.inference_mode(), true_float32():
            for at in range(0, len(x), step):
                batch = torch.tensor(x[at : at + step], device=place)
                predictions += predictor.predictions(names[at : at + step], batch, module(batch.clone()))
        return predictions

    @documented()
    def save_pretrained(self, folder: str | Path) -> None:
        """A new folder that transformers loads. A LoRA adapter is merged in, and is also in `adapter`."""
        if not (about := self.card.task.pretrained):
            raise InputError(f"{self.card.model.name} is no hf: or timm: model; export it as safetensors")
        with new_folder(Path(folder)) as draft:
            pretrained.library(about.library).export(self.module(), self.card.task, draft)

    def _restored(self, model: str | None) -> nn.Module:
        module = restore(self.card.model, self.card.task, ModelFile.read(model) if model else None, None)
        module.load_state_dict(self._state(), strict=False)
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(name in self.weights.layout.spans)
        return module.eval()

    def _state(self) -> dict[str, torch.Tensor]:
        return state_dict(self.weights, _CPU) | (state_dict(self.frozen, _CPU) if self.frozen else {})


@documented()
def load_model(source: str | Path, round: int | None = None) -> Trained:
    """From an exported `.safetensors` file, or from a run folder or bundle."""
    if Path(source).suffix.lower() != ".safetensors":
        return Trained.of_round(source, round)
    trained = Trained.read(Path(source))
    if round not in (None, trained.card.round):
        raise InputError(f"{source} holds round {trained.card.round}, not round {round}")
    return trained
