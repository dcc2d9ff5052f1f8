"""The guides that need no federation, run from their own text."""

import re
import runpy
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from tests.data.made_up import notes
from tests.docs.pages import PAGES, blocks, commands, section, type_in
from tests.running import ROOT, ledger
from tests.service.serving import serving
from tests.tasks.made_up import publish

EXAMPLES = ROOT / "examples"
NUMBER = r"\d[\d,]*\.\d+"


def scripts(page, heading=None):
    return blocks(section(page, heading), "sh")


def assert_shows(output, shown):
    """The same words. Another CPU trains to slightly other figures."""

    def words(text):
        return " ".join(re.sub(NUMBER, "0", text).split())

    def figures(text):
        return [float(figure.replace(",", "")) for figure in re.findall(NUMBER, text)]

    assert words(output) == words(shown)
    assert figures(output) == pytest.approx(figures(shown), rel=0.02, abs=0.02)


@pytest.fixture(scope="module")
def quick_start(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("quick-start")):
        return folder, type_in(*scripts("quickstart.md"))


def test_the_quick_start_ends_verified(quick_start):
    assert quick_start[1][-1].out.startswith("VERIFIED at level full")


def test_the_treasurer_is_shown_the_quick_starts_statement(quick_start):
    (shown,) = blocks(section("payouts.md", "Statements"), "text")
    (printed,) = [found[0] for one in quick_start[1] if (found := re.search("(?s)It gets.*Total\n", one.out))]
    assert_shows(re.sub(r".*Rounding\.\n", "", printed), re.sub(r".*Rounding\.\n", "", shown))


def test_the_readme_shows_the_demos_result():
    shown = blocks(PAGES[ROOT / "README.md"], "")[0].split("\n", 1)[1]
    rows = re.findall(r"(?m)^(client-\d +\S+) +\S+( +\S+)", ledger("demo").out)
    assert_shows("\n".join(map("".join, rows)), shown)


def test_serving(quick_start):
    shutil.copytree(quick_start[0] / "run", "run")
    tokens, serve, visit = scripts("service.md")
    type_in(tokens)
    with serving(*map(Path, commands(serve)[0][2:])) as service:
        verified, _ = type_in(visit.replace("http://127.0.0.1:8000", service.root))
    assert verified.out.startswith("VERIFIED at level full")
    assert Path("pay.csv").read_text().count(",settled,") == 3


def test_training_from_a_file_with_a_cheat():
    init, train = scripts("training.md")[0].splitlines()
    type_in(init)
    with Path("ledger.toml").open("a") as file:
        file.write(*blocks(section("training.md", "Misbehaviour"), "toml"))
    assert "client-5 0.0%" in type_in(train)[0].err.splitlines()[-1]


def test_own_data():
    runpy.run_path(str(EXAMPLES / "own_script" / "make_data.py"))
    assert "sealed run after 10 rounds" in type_in(*scripts("data.md"))[0].out


def test_own_model():
    Path("net.py").write_text(*blocks(section("models.md", "Your own"), "python"))
    assert type_in(*scripts("models.md", "Your own"))[-1].out.startswith("VERIFIED")


@pytest.mark.full
def test_a_pretrained_model(tmp_path, capsys):
    """A tiny one in a folder stands in for the hub's."""
    for seed, name in enumerate(("north", "south", "validation")):
        notes(60, seed).to_csv(f"{name}.csv", index=False)
    (script,) = scripts("models.md", "Pretrained models")
    type_in(re.sub(r"hf:\S+", publish("bert", tmp_path / "hub"), script))
    exec(*blocks(section("models.md", "Pretrained models"), "python"), {})
    assert re.search("'label': '(animal|tool)'", capsys.readouterr().out)
    assert Path("tuned/adapter").is_dir()


def test_the_hospitals_commands_are_those_that_their_own_test_runs():
    tested = re.findall(r"(?m)^#   (.*\n)", (EXAMPLES / "hospitals" / "ledger.toml").read_text())
    assert scripts("models.md", "An example: four hospitals") == ["".join(tested)]


def test_the_flower_apps_lines_are_the_examples():
    source = "".join(path.read_text() for path in (EXAMPLES / "flower_app" / "clinic").glob("*.py"))
    (shown,) = blocks(section("coordinator.md", "An existing Flower app"), "python")
    assert set(re.findall(r"(?m)^ *(.*)  # ledger$", source)) == set(
        re.findall(r"(?m)^(.+?)(?:  #.*)?$", shown)
    )
