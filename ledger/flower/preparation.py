"""From the coordinator's configuration and the founders' enrolments to genesis and the terms."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fl_core.errors import InputError
from fl_core.readers.files import read_validation
from ledger.coordinator import coordinator as coordinators
from ledger.coordinator.charter import Charter
from ledger.coordinator.config import RunConfig
from ledger.coordinator.writer import has_begun
from ledger.flower.federation import Federation, require_own_nodes
from ledger.flower.forms import Address, Enrolment
from ledger.flower.witnesses import read_policy
from ledger.storage.home import Home
from ledger.storage.locate import open_source
from ledger.storage.source import read_genesis


class FederationConfig(RunConfig):
    """Here `seed` draws the initial weights and the validation samples, and not the rounds' secrets."""

    #: Where members reach the coordinator.
    address: Address = "127.0.0.1:9092"
    validation: Path
    #: A C2SP tlog-policy file.
    witnesses: Path | None = None


def prepare(
    run: Path,
    keys: Mapping[str, Any],
    enrolments: Sequence[Enrolment],
    home: Home,
    tell: Callable[[str], None] = lambda _: None,
    without: Collection[str] = (),
) -> Federation:
    """After a federation of this home, its members stay unless `without` names them or they enrol anew."""
    if has_begun(run):
        raise InputError(f"{run} is not empty, and a run is never overwritten; use another --out")
    if "client" in keys:
        raise InputError(
            "a real federation has no [client] table: members keep their data, and send enrolments"
        )
    config = FederationConfig.of(keys)
    earlier = _earlier(config.previous, home) if config.previous else None
    enrolments = _founders(earlier.active_members() if earlier else [], enrolments, without)
    require_own_nodes(enrolments)
    policy = read_policy(config.witnesses) if config.witnesses else None
    spec = config.describe(config.validation)
    validation = read_validation(spec, config.validation, config.validation_samples, config.seed)
    charter = Charter.of(config, [each.member for each in enrolments], spec, validation, simulated=False)
    charter = replace(charter, witnesses=str(policy) if policy else None)
    if resolution := charter.resolution:
        tell(resolution)
    with coordinators.start(run, charter, coordinators.Settings(home, "cpu")) as coordinator:
        federation = Federation(run, home, coordinator.chain.id)
    for enrolment in enrolments:
        federation.enrol(enrolment)
    if config.witnesses:
        federation.keep_policy(config.witnesses)
    federation.move_to(earlier.terms().address if earlier and "address" not in keys else config.address)
    return federation


def _earlier(run: Path, home: Home) -> Federation | None:
    """None for a run that was simulated, or that another coordinator ran."""
    with open_source(run) as source:
        federation = Federation(run, home, read_genesis(source).id)
    return federation if federation.tls_file.exists() else None


def _founders(
    staying: Sequence[Enrolment], enrolments: Sequence[Enrolment], without: Collection[str]
) -> list[Enrolment]:
    anew = {one.member.name for one in enrolments}
    for name in without:
        if name in anew:
            raise InputError(f"{name} is both enrolled and left out")
        if name not in (one.member.name for one in staying):
            raise InputError(f"--without: {name} is no active member of a --previous federation of yours")
    if not (founders := [*(one for one in staying if one.member.name not in {*anew, *without}), *enrolments]):
        raise InputError("a federation needs a member: give the enrolment files")
    return founders
