"""A Flower app in a folder on this machine. Nothing that comes over the wire is ever loaded."""

from pathlib import Path

import torch
from flwr.app import ArrayRecord, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.config import get_fused_config_from_dir, get_project_config, parse_config_args
from flwr.serverapp import ServerApp
from flwr.supercore.object_ref import load_app

from fl_core.errors import InputError, in_words
from fl_core.modules import state_dict
from fl_core.weights import Weights
from ledger.flower.client import OWN_ERRORS


def load[App: (ClientApp, ServerApp)](kind: type[App], folder: Path) -> tuple[App, UserConfig]:
    """The app, and the run configuration in its `pyproject.toml`."""
    try:
        reference = get_project_config(folder)["tool"]["flwr"]["app"]["components"][kind.__name__.lower()]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is not a Flower app: {error}") from error
    try:
        app = load_app(reference, InputError, folder)
    except OWN_ERRORS as error:
        raise InputError(f"{reference} in {folder} cannot be loaded: {in_words(error)}") from error
    if not isinstance(app, kind):
        raise InputError(f"{reference} in {folder} is not a {kind.__name__}")
    return app, get_fused_config_from_dir(folder, {})


def read_config(option: str, text: str) -> UserConfig:
    """Pairs or a TOML file, as Flower's commands take them."""
    try:
        config = parse_config_args([text])
        if text and not config:
            raise ValueError(f"{text!r} sets nothing")
    except Exception as error:  # Flower raises click's errors, as well as tomli's and the system's
        raise InputError(
            f"{option} takes KEY='TEXT' and KEY=NUMBER pairs, or a TOML file: {error}"
        ) from error
    return config


def as_arrays(model: Weights, frozen: Weights | None) -> ArrayRecord:
    cpu = torch.device("cpu")
    return ArrayRecord(torch_state_dict=state_dict(model, cpu) | (state_dict(frozen, cpu) if frozen else {}))
