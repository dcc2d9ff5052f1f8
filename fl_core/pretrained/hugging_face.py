"""Text classifiers, causal language models and image classifiers of the transformers library."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import nn

from fl_core.errors import InputError, failing_as
from fl_core.inputs import MAX_WORDS_IN_SAMPLE, Images, Tokens
from fl_core.preprocessing import DataSpec, Pixels, Pretrained
from fl_core.pretrained.configuration import CAUSAL, configuration, settings_of
from fl_core.pretrained.lora import merged, with_lora

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Published:
    def __init__(self, name: str) -> None:
        self._name, self._trouble = name, f"cannot load hf:{name}"
        with failing_as(self._trouble):
            self._config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if getattr(self._config, "quantization_config", None):
            raise InputError(f"hf:{name} is quantised; name the model from which it was made")

    def describe(self, spec: DataSpec, lora: int) -> Pretrained:
        config, pixels = self._config, None
        if spec.kind == "language-model" and config.model_type not in CAUSAL:
            raise InputError(f"hf:{self._name} is a {config.model_type}, which is no causal language model")
        if hasattr(config, "vocab_size") != isinstance(spec.inputs, Tokens):
            reads = "text; name its column with --text" if hasattr(config, "vocab_size") else "images"
            raise InputError(f"hf:{self._name} reads {reads}")
        if isinstance(spec.inputs, Images):
            with failing_as(self._trouble):
                processor = transformers.AutoImageProcessor.from_pretrained(
                    self._name, trust_remote_code=False
                )
            side = config.image_size if config.model_type in ("vit", "deit", "swin") else None
            pixels = Pixels.of(processor.image_mean, processor.image_std, side)
        elif config.pad_token_id not in range(config.vocab_size):
            end = getattr(config, "eos_token_id", None) or 0
            config.pad_token_id = end[0] if isinstance(end, list) else end
        return Pretrained(
            library="hf",
            origin=Path(self._name).name if Path(self._name).is_dir() else self._name,
            architecture=config.model_type,
            configuration=settings_of(config),
            pixels=pixels,
            lora=lora,
        )

    def tokens(self, column: str | None) -> Tokens:
        if not hasattr(config := self._config, "vocab_size"):
            raise InputError(f"hf:{self._name} reads images, and this data is text")
        with failing_as(self._trouble):
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
            plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise InputError(f"hf:{self._name} has no tokenizer; save one into it with `save_pretrained`")
        plain.no_padding()
        plain.no_truncation()
        return Tokens(
            column=column,
            tokenizer=plain.to_str(),
            special={
                role: name for role, name in tokenizer.special_tokens_map.items() if isinstance(name, str)
            },
            tokens=config.vocab_size,
            length=min(MAX_WORDS_IN_SAMPLE, tokenizer.model_max_length, config.max_position_embeddings),
        )

    def load(self, spec: DataSpec) -> nn.Module:
        with failing_as(self._trouble):
            model, report = _auto(spec).from_pretrained(
                self._name,
                config=configuration(spec),
                dtype="auto",
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        head = _head(model)
        fresh = [*report["missing_keys"], *(each[0] for each in report["mismatched_keys"])]
        if lacking := [name for name in fresh if not set(name.split(".")) & set(head)]:
            raise InputError(f"hf:{self._name} lacks the tensor {min(lacking)}")
        # A built model has its buffers in float32, and its tensors in memory of their own.
        built = _plain(spec)
        built.load_state_dict(model.state_dict())
        return _adapted(built, spec)


def build(spec: DataSpec) -> nn.Module:
    with failing_as("the model's configuration is unusable"):
        return _adapted(_plain(spec), spec)


def export(module: nn.Module, spec: DataSpec, folder: Path) -> None:
    model, inputs = merged(module, folder / "adapter"), spec.inputs
    model.config.use_cache = spec.kind == "language-model"
    model.save_pretrained(folder)
    assert spec.pretrained
    if isinstance(inputs, Tokens):
        padding = {"pad_token": inputs.special["eos_token"]} if "eos_token" in inputs.special else {}
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(inputs.tokenizer),
            model_input_names=["input_ids", "attention_mask"],
            **({} if spec.kind == "language-model" else {"model_max_length": inputs.length}),
            **padding | inputs.special,
        ).save_pretrained(folder)
    elif isinstance(inputs, Images) and (pixels := spec.pretrained.pixels):
        mean, spread = pixels.moments
        size = {"height": pixels.side or inputs.height, "width": pixels.side or inputs.width}
        settings = {"size": size, "image_mean": mean, "image_std": spread, "do_convert_rgb": True}
        settings |= {"image_processor_type": "ViTImageProcessor", "resample": 2}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings, indent=2))


def _auto(spec: DataSpec) -> Any:
    if spec.kind == "language-model":
        return transformers.AutoModelForCausalLM
    if isinstance(spec.inputs, Tokens):
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForImageClassification


def _plain(spec: DataSpec) -> Any:
    return _auto(spec).from_config(configuration(spec), dtype=torch.float32, trust_remote_code=False)


def _adapted(model: Any, spec: DataSpec) -> nn.Module:
    assert spec.pretrained
    return with_lora(model, spec.pretrained, [] if spec.kind == "language-model" else _head(model))


def _head(model: Any) -> list[str]:
    """A pooler is often published untrained, or not at all."""
    layers = [*model.named_children(), ("pooler", getattr(model.base_model, "pooler", None))]
    return [
        name
        for name, layer in layers
        if layer is not None and layer is not model.base_model and next(layer.parameters(), None) is not None
    ]
