import re
import runpy
import shlex
import shutil

import pytest
import torch

from tests.running import ROOT, ledger

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_own_loop(capsys):
    torch.manual_seed(0)
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    verdict, *amounts = re.findall(r"verified|\d+", capsys.readouterr().out.splitlines()[-1])
    assert (verdict, sum(map(int, amounts))) == ("verified", 100000)
    source = (EXAMPLES / "own_loop.py").read_text()
    assert len(source.splitlines()) < 15
    assert source in (ROOT / "docs/python.md").read_text()


def test_contrib_alone(tmp_path):
    shares = runpy.run_path(str(EXAMPLES / "contrib_alone.py"))["scorer"].shares()
    assert shares.pop("e") < min(shares.values()) / 2
    assert not list(tmp_path.iterdir())


def test_hospitals_by_the_commands_in_its_file(tmp_path):
    config = shutil.copy(EXAMPLES / "hospitals/ledger.toml", tmp_path)
    runpy.run_path(str(EXAMPLES / "hospitals/make_scans.py"))
    commands = re.findall(r"(?m)^#   ledger (.*)", (tmp_path / config).read_text())
    results = [ledger(*shlex.split(command)) for command in commands]
    assert [result.status for result in results] == [0] * 4
    assert results[-1].out.count(",nodule,") >= 45
    shares = {one["id"]: one["share"] for one in ledger("payout", "run", "--format", "json").json["payees"]}
    assert shares["lakeside"] < min(shares["general"], shares["university"]) / 4
