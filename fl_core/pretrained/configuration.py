"""A transformers configuration as plain settings of a known architecture.

Others may name code to fetch, or another model to download, so they never reach the library.
"""

import json
from typing import Any

import transformers

from fl_core.errors import InputError
from fl_core.inputs import MAX_TOKENS
from fl_core.preprocessing import DataSpec

CAUSAL = ("gpt2", "gpt_neox", "llama", "mistral", "opt", "qwen2", "qwen3")
_ARCHITECTURES = (
    *("albert", "bert", "deberta-v2", "distilbert", "electra"),
    *("modernbert", "mpnet", "roberta", "xlm-roberta"),
    *CAUSAL,
    *("convnext", "deit", "dinov2", "resnet", "swin", "vit"),
)
#: These follow from the task, or say nothing of the model.
_NOT_KEPT = {
    *("id2label", "label2id", "problem_type", "architectures", "dtype", "model_type", "transformers_version"),
    *("return_dict", "output_attentions", "output_hidden_states", "use_cache"),
}
_MOST_LAYERS = 256


def settings_of(config: Any) -> str:
    known = _keys(config.model_type)
    return json.dumps({key: value for key, value in config.to_dict().items() if key in known}, sort_keys=True)


def configuration(spec: DataSpec) -> Any:
    assert spec.pretrained
    architecture, settings = spec.pretrained.architecture, json.loads(spec.pretrained.configuration)
    if unknown := settings.keys() - _keys(architecture):
        raise InputError(f"a {architecture} has no setting {min(unknown)[:64]!r}")
    for key, value in settings.items():
        _check_size(
            key, value, _MOST_LAYERS if key.endswith(("_layer", "_layers", "depths")) else 4 * MAX_TOKENS
        )
    if spec.kind != "language-model":
        problems = {"regression": "regression", "multi-label": "multi_label_classification"}
        settings |= {"id2label": dict(enumerate(spec.classes)), "problem_type": problems.get(spec.kind)}
        settings["label2id"] = {name: at for at, name in enumerate(spec.classes)}
    config = transformers.AutoConfig.for_model(architecture, **settings)
    config.use_cache = False
    return config


def _keys(architecture: str) -> set[str]:
    if architecture not in _ARCHITECTURES:
        raise InputError(f"the architecture {architecture} is none of {', '.join(_ARCHITECTURES)}")
    usual = transformers.AutoConfig.for_model(architecture).to_dict()
    return {key for key in usual if not key.startswith("_")} - _NOT_KEPT


def _check_size(key: str, value: Any, most: int) -> None:
    """A configuration's own constructor makes a list as long as some of its numbers."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_size(key, each, most)
    elif isinstance(value, int) and abs(value) > most and not key.startswith("rope"):
        raise InputError(f"the setting {key} is {value}, and may be at most {most}")
