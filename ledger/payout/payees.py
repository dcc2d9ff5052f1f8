"""The treasurer's table of bank details. They go into a bank file, and never into a ledger."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pycountry
from schwifty import BIC, IBAN
from schwifty.exceptions import SchwiftyException

from fl_core.errors import InputError
from fl_core.readers.columns import MISSING
from fl_core.readers.names import key, listing
from fl_core.readers.sheets import Sheet
from ledger.chain.errors import HIDDEN
from ledger.payout.formats.csv import as_text

_REQUIRED = ("id", "name", "iban")
#: Each optional column, under any of its names.
_OPTIONAL = (
    ("bic", "swift", "swift code", "bic/swift", "swift/bic"),
    ("address", "street"),
    ("postcode", "post code", "postal code", "zip", "zip code"),
    ("town", "city"),
    ("country",),
)
_LISTED = 20
#: The most characters that a bank takes.
_LENGTHS = {"name": 70, "address": 70, "postcode": 16, "town": 35}


@dataclass(frozen=True)
class Address:
    street: str
    postcode: str
    town: str
    #: Its two-letter code.
    country: str


@dataclass(frozen=True)
class Party:
    name: str
    iban: IBAN
    bic: BIC | None = None
    address: Address | None = None


def party(
    whose: str,
    name: str,
    iban: str,
    bic: str = "",
    address: str = "",
    postcode: str = "",
    town: str = "",
    country: str = "",
) -> Party:
    """Checked details. `whose` starts the message of an error."""
    given = {"name": name, "address": address, "postcode": postcode, "town": town}
    texts = {label: " ".join(text.split()) for label, text in given.items()}
    for label, text in texts.items():
        if len(text) > _LENGTHS[label]:
            raise InputError(f"{whose}: the {label} is over the {_LENGTHS[label]} characters that banks take")
        if HIDDEN.search(text):
            raise InputError(f"{whose}: the {label} {text!r} has a character that cannot be printed")
    name, address, postcode, town = texts.values()
    if name.lower() in MISSING or re.fullmatch(r"#[A-Z/0]+[!?]", name):  # as a failed formula leaves it
        raise InputError(f"{whose}: the name of the account's holder is missing")
    place = None
    if address or postcode or town:
        if not (town and country):
            raise InputError(f"{whose}: an address needs its town and its country, in columns of their own")
        place = Address(address, postcode, town, _country(whose, country))
    return Party(name, _checked(whose, IBAN, iban), _checked(whose, BIC, bic) if bic else None, place)


def _checked[Code: (IBAN, BIC)](whose: str, kind: type[Code], text: str) -> Code:
    try:
        return kind(re.sub(rf"(?i)^{kind.__name__}[:\s]|[\s-]", "", text))
    except SchwiftyException as error:
        raise InputError(f"{whose}: {text[:50]!r} is not a valid {kind.__name__}: {error}") from error


def _country(whose: str, text: str) -> str:
    try:
        return str(pycountry.countries.lookup(text).alpha_2)
    except LookupError as error:
        raise InputError(f"{whose}: {text[:50]!r} is no country; give its code, such as DE") from error


class Payees:
    """Every row that has an IBAN is checked, whether or not it is to be paid."""

    def __init__(self, path: Path) -> None:
        self._path = path
        sheet = Sheet(path, [*_REQUIRED, *(name for names in _OPTIONAL for name in names)])
        columns = [sheet[name].cells.tolist() for name in _REQUIRED]
        for names in _OPTIONAL:
            found = next((name for name in names if name in sheet), None)
            columns.append(sheet[found].cells.tolist() if found else [""] * len(sheet.rows))
        self._rows, faults = list[tuple[int, str, Party]](), []
        for number, member, name, iban, *more in zip(sheet.rows, *columns, strict=True):
            try:
                if iban:
                    details = party(f"row {number} ({member[:64]})", name, iban, *more)
                    self._rows.append((number, member, details))
            except InputError as error:
                faults.append(str(error))
        holders: dict[str, tuple[int, str]] = {}
        for number, _, details in self._rows:
            first, holder = holders.setdefault(str(details.iban), (number, key(details.name)))
            if holder != key(details.name):
                faults.append(f"rows {first} and {number} give one IBAN to two different holders")
        if faults:
            rest = f"; and {len(faults) - _LISTED} more" if len(faults) > _LISTED else ""
            raise InputError(f"{path}, {'; '.join(faults[:_LISTED])}{rest}")

    def of(self, owed: Sequence[str], members: Sequence[str]) -> dict[str, Party]:
        """An id may differ from a member's name in case or spacing, if it can mean no other member."""
        exact = {as_text(name): name for name in members} | {name: name for name in members}
        alike = defaultdict[str, list[str]](list)
        for name in members:
            alike[key(name)].append(name)
        found: dict[str, tuple[int, Party]] = {}
        for number, written, details in self._rows:
            names = [exact[written]] if written in exact else alike[key(written)]
            if len(names) > 1:
                raise InputError(f"{self._path}, row {number}: {written} could be any of {listing(names)}")
            for name in names:
                first, known = found.setdefault(name, (number, details))
                if known != details:
                    raise InputError(
                        f"{self._path} has other details for {name} in row {first} than in {number}"
                    )
        if missing := [name for name in owed if name not in found]:
            raise InputError(f"{self._path} has no row with an IBAN for {listing(missing)}")
        return {name: found[name][1] for name in owed}
