"""The stored ledgers bite: with any constant of a format's rule changed, one of them no longer holds."""

import pkgutil
import sys
from decimal import Decimal
from functools import cache
from importlib import import_module
from typing import NamedTuple

import pytest

from contrib import evidence, merit
from tests.golden.stored import FORMAT_1, FORMAT_2, Archives, Golden
from tests.running import seeded_subset


def modules_of(package):
    return [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]


#: Every module of the rule and the arithmetic that each format brought.
MODULES = {
    FORMAT_1: (
        *modules_of(merit),
        *("contrib.dpvs", "contrib.fedcm", "contrib.meter", "contrib.pots", "contrib.scoring_rules"),
        *("contrib.payout_rule", "contrib.evaluator.evaluator", "contrib.evaluator.readings"),
        *("fl_core.aggregation", "fl_core.exact", "fl_core.tasks"),
        *("ledger.chain.accounts", "ledger.chain.roster"),
    ),
    FORMAT_2: (*modules_of(evidence), "contrib.metrics", "fl_core.server_optimisers"),
}
#: Format 2 brought these into format 1's modules.
LATER = (
    "MAX_GAIN",
    "NUDGE",
    "TOLERANCE.gain",
    "TOLERANCE.dice",
    "TOLERANCE.predicted",
    "_MOST_LABELS",
    "IGNORED",
    "_WEIGHT_UNIT",
    "_LEAST_SLOPE",
)
EXEMPT = {
    "_AT_ONCE": "how many values are handled at a time, which changes no result",
    "_ROWS_AT_ONCE": "the same",
    "_MOST_HALVINGS": "the same",
    "_BACKWARDS.cpu": "the same",
    "_BACKWARDS.cuda": "the same",
    "_NEAR_TIE": "when a cell is measured again in float64, whose value is the true one either way",
    "LARGE": "the same",
    "_JUMP": "the same",
    "_SENTINELS": "the same",
    "TOLERANCE.judge": "a judge bit is 0 or UNIT, so any smaller tolerance is as good as none",
    "_LEAST_SENSITIVITY": "which cells a spot audit prefers",
    "_HELP_TO_FORFEIT": "the same",
    "_UNSEEN": "which sentence explains a share",
    "_MOST_POTS": "how many pots a statement names",
    "MAX_INVITED": "a limit on size, which only a ledger of a thousand members would meet",
    "MAX_MEMBERS": "the same",
}
PACKAGES = ("cli", "contrib", "fl_core", "ledger")


class Constant(NamedTuple):
    archives: Archives
    module: str
    name: str
    #: The keys or indices that lead to it, if it is an entry of a table.
    place: tuple

    @property
    def label(self):
        return ".".join(map(str, (self.name, *self.place)))


def places(value):
    if type(value) in (int, float, Decimal):
        yield ()
    elif type(value) in (dict, tuple):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from ((key, *rest) for rest in places(value[key]))


def discover():
    """Each number and each entry of a table of numbers, once, under the first module that has it."""
    found = {}
    for archives, modules in MODULES.items():
        for module in modules:
            for name, value in vars(import_module(module)).items():
                for place in places(value) if name.isupper() else ():
                    constant = Constant(archives, module, name, place)
                    constant = constant._replace(archives=FORMAT_2) if constant.label in LATER else constant
                    found.setdefault((name, id(value), place), constant)
    return list(found.values())


CONSTANTS = discover()


def changed(value, place):
    """The next integer, if float64 can tell the two apart; otherwise a quarter more."""
    if not place:
        return value + 1 if isinstance(value, int) and value < 2**53 else type(value)(value * 5 / 4)
    key, *rest = place
    new = changed(value[key], rest)
    return value | {key: new} if isinstance(value, dict) else (*value[:key], new, *value[key + 1 :])


def change(patch, constant):
    value = getattr(sys.modules[constant.module], constant.name)
    for loaded, holder in list(sys.modules.items()):
        if loaded.partition(".")[0] in PACKAGES and vars(holder).get(constant.name) is value:
            patch.setattr(holder, constant.name, changed(value, constant.place))


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    """From a format's archives to its ledgers, the small ones first."""

    def size(golden):
        return sum(path.stat().st_size for path in golden.run.rglob("*") if path.is_file())

    return cache(
        lambda archives: sorted(archives.unpack(tmp_path_factory.mktemp("stored")).values(), key=size)
    )


#: Run before any change, so that a failure is the change's doing and no module is first imported under it.
check_unchanged = cache(Golden.check)


def holds(golden):
    try:
        golden.check()
    except AssertionError:
        return False
    return True


def cases(archives):
    own = [each for each in CONSTANTS if each.archives is archives and each.label not in EXEMPT]
    return seeded_subset(own, 2 if archives is FORMAT_1 else 0)


@pytest.mark.parametrize(
    "constant", [*cases(FORMAT_1), *cases(FORMAT_2)], ids=lambda constant: constant.label
)
def test_changing_it_breaks_a_stored_ledger(goldens, constant):
    for at, golden in enumerate(ledgers := goldens(constant.archives)):
        check_unchanged(golden)
        with pytest.MonkeyPatch.context() as patch:
            change(patch, constant)
            if not holds(golden):
                ledgers.insert(0, ledgers.pop(at))  # a few ledgers catch most changes, so try those first
                return
    pytest.fail("every stored ledger still holds")


def test_each_exemption_names_a_constant():
    assert EXEMPT.keys() <= {constant.label for constant in CONSTANTS}
