"""What the model and the validation set decide, where the coordinator has said nothing."""

from decimal import Decimal
from typing import Any

import numpy as np
import torch
from torch import nn

from contrib.evaluator.derivatives import suits
from contrib.scoring_rules import EvidenceScoring
from fl_core import pretrained
from fl_core.adapter import own_module
from fl_core.errors import InputError
from fl_core.inputs import Images, Tokens
from fl_core.models import TEXT_MODELS, ModelFile
from fl_core.preprocessing import DataSpec
from fl_core.samples import IGNORED, Samples
from fl_core.schema import validated
from fl_core.trials import output_shape
from ledger.chain.run_rules import Rules
from ledger.coordinator.config import RunConfig

#: Image models that, like those for text, lose what they know at the rate that suits a convolutional one.
_ATTENDING = ("vit", "deit", "swin", "dino", "beit", "eva", "convnext")
_TRIED_SAMPLES = 3


def with_source(data: DataSpec, config: RunConfig) -> DataSpec:
    """With the description of the pretrained model, if one is named."""
    if not (pretrained.is_named(config.model) or config.lora):
        return data
    if not pretrained.is_named(config.model):
        raise InputError("--lora needs a pretrained model, such as --model hf:NAME")
    if (
        config.weights
        or data.kind in ("segmentation", "custom")
        or not isinstance(data.inputs, Images | Tokens)
    ):
        raise InputError(
            f"{config.model} classifies images or a column of text (--text), or continues a text; "
            "it takes no other data, and no --weights"
        )
    return _changed(data, pretrained=pretrained.source(str(config.model)).describe(data, config.lora))


def with_loss(data: DataSpec, config: RunConfig, module: nn.Module, validation: Samples) -> DataSpec:
    """With the model's own loss and its number of outputs, or with the classes' weights."""
    if hasattr(own_module(module), "sample_loss"):
        if config.class_weights:
            raise InputError("class_weights does not apply to a model's own sample_loss; weigh them in it")
        if data.kind == "custom":
            data = _changed(data, width=(*output_shape(module, data, validation), 1)[0])
        return _changed(data, own_loss=True)
    weights = [part.strip() for each in config.class_weights for part in each.split(",")]
    if [each.lower() for each in weights] == ["balanced"]:
        weights = [f"{weight:.3g}" for weight in _balanced(data, validation).clip(0.001, 999)]
    return _changed(data, class_weights=weights)


def _balanced(data: DataSpec, validation: Samples) -> np.ndarray:
    """Each class counts as much in all; or each label's yes as much as its no."""
    y = validation.y
    if data.kind == "multi-label":
        return np.asarray(np.maximum(len(y) - y.sum(0), 1) / np.maximum(y.sum(0), 1))
    if len(data.classes) < 2:
        raise InputError(f"class_weights does not apply to {data.kind}, which has no classes")
    counts = np.bincount(y[y != IGNORED], minlength=len(data.classes))
    return np.asarray(np.where(counts, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), 1))


def suited_rules(rules: Rules, model: str | ModelFile, data: DataSpec) -> Rules:
    training, aggregation = rules.training, rules.aggregation
    said = training.model_dump(include=training.model_fields_set)
    optimiser = said.get("optimiser", "adamw" if data.pretrained or model == "unet" else "sgd")
    if optimiser == "adamw" and training.momentum:
        raise InputError("momentum needs the optimiser sgd")
    if training.augment and len(data.inputs.shape) != 3:
        raise InputError("augment needs images")
    if optimiser == "adamw":
        attends = any(
            name in (data.pretrained.architecture if data.pretrained else "") for name in _ATTENDING
        )
        whole = data.pretrained and (attends or not data.pretrained.pixels)
        rate = "0.002" if data.pretrained and data.pretrained.lora else "0.0001" if whole else "0.001"
    else:  # plain SGD barely moves a recurrent network at the rate that suits the other models
        rate = "0.5" if model in TEXT_MODELS else "0.05"
    usual: dict[str, Any] = {"optimiser": optimiser, "learning_rate": Decimal(rate)}
    if data.kind == "language-model":
        usual["batch_size"] = 8
    if aggregation.server == "fedadam" and "server_rate" not in aggregation.model_fields_set:
        aggregation = aggregation.model_copy(update={"server_rate": Decimal("0.01")})
    return rules.model_copy(
        update={"training": validated(type(training), usual | said), "aggregation": aggregation}
    )


def with_probes(rules: Rules, module: nn.Module, validation: Samples) -> Rules:
    """To first order where the model allows it, since all updates then share one backward pass."""
    if not isinstance(rules.scoring, EvidenceScoring):
        return rules
    first_order = suits(module, torch.tensor(validation.x[:_TRIED_SAMPLES]))
    return rules.model_copy(update={"scoring": rules.scoring.model_copy(update={"first_order": first_order})})


def _changed(data: DataSpec, **fields: Any) -> DataSpec:
    return validated(type(data), dict(data) | fields)
