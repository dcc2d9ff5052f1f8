"""Installed copies run the demo from outside the checkout."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.running import ROOT


def call(*arguments, **options):
    return subprocess.run(
        [*map(str, arguments)], capture_output=True, text=True, check=True, **options
    ).stdout


@pytest.mark.full
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_renders_a_page(route, tmp_path):
    source, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if route == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]["packages"]
    for package in packages:
        assert str(site) in call(
            sys.executable, "-c", f"import {package}; print({package}.__file__)", **there
        )
    assert "FAILED at level full" in call(site / "bin" / "ledger", "demo", "--out", "run", **there)
    assert "<svg" in call(site / "bin" / "ledger", "payout", "run", "--format", "html", **there)
