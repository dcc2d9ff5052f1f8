import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, one on each core

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long suites whole, not a seeded subset")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def ledger_home(tmp_path_factory):
    """One `LEDGER_HOME` for all tests, so that none touches the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEDGER_HOME", str(home := tmp_path_factory.mktemp("home")))
        yield home
