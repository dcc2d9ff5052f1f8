"""A Flower app in a folder on this machine. Nothing that comes over the wire is ever loaded."""

from pathlib import Path
from typing import TypeVar

from flwr.app import UserConfig
from flwr.clientapp import ClientApp
from flwr.common.config import get_fused_config_from_dir, get_project_config
from flwr.serverapp import ServerApp
from flwr.supercore.object_ref import load_app

from fl_core.errors import InputError

_App = TypeVar("_App", ClientApp, ServerApp)


def load(kind: type[_App], folder: Path) -> tuple[_App, UserConfig]:
    """The app, and the run configuration in its `pyproject.toml`."""
    try:
        reference = get_project_config(folder)["tool"]["flwr"]["app"]["components"][kind.__name__.lower()]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is not a Flower app: {error}") from error
    if not isinstance(app := load_app(reference, InputError, folder), kind):
        raise InputError(f"{reference} in {folder} is not a {kind.__name__}")
    return app, get_fused_config_from_dir(folder, {})
