import shutil

import pytest

from tests.audit.forging import RUN, Forger, train


@pytest.fixture(scope="session")
def honest(tmp_path_factory, ledger_home):
    """Blocks: 0 genesis, 1 and 2 rounds, 3 settlement, 4 round, 5 settlement, 6 seal. Never change it."""
    return train(tmp_path_factory.mktemp("honest") / "run", RUN)


@pytest.fixture
def run(honest, tmp_path):
    """A copy of the honest run, to damage."""
    return shutil.copytree(honest, tmp_path / "run")


@pytest.fixture
def forger(run):
    return Forger(run)
