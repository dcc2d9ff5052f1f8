"""From the coordinator's configuration and the founders' enrolments to genesis and the terms."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from fl_core.errors import InputError
from fl_core.freezing import initial_module
from fl_core.models import TEXT_MODELS, name_or_file, usual_model
from fl_core.readers.files import describe, read_validation
from fl_core.readers.options import Names, Reading
from ledger.chain.blocks import MAX_SAMPLES
from ledger.flower.forms import Address, Enrolment
from ledger.flower.office import Office, require_own_nodes
from ledger.home import Home
from ledger.run import coordinator as coordinators
from ledger.run.charter import Charter
from ledger.run.config import split_rules, validated
from ledger.run.simulation import TEXT_LEARNING_RATE
from ledger.run.writer import has_begun


class Founding(Reading):
    """The keys of `ledger train` that do not speak of simulated clients, and the address."""

    #: Where members reach the coordinator.
    address: Address = "127.0.0.1:9092"
    validation: Path
    validation_samples: int | None = Field(None, ge=1, le=MAX_SAMPLES)
    model: str | None = None
    weights: Path | None = None
    freeze: Names = ()
    #: Of the initial weights and the choice of validation samples. The rounds' secrets do not follow from it.
    seed: int = Field(0, ge=0, lt=2**63)


def prepare(run: Path, keys: Mapping[str, Any], enrolments: Sequence[Enrolment], home: Home) -> Office:
    if has_begun(run):
        raise InputError(f"{run} is not empty, and a run is never overwritten; use another --out")
    if "client" in keys:
        raise InputError(
            "a real federation has no [client] table: members keep their data, and send enrolments"
        )
    rules, rest = split_rules(keys, Founding.model_fields)
    config = validated(Founding, rest)
    require_own_nodes(enrolments)
    spec = describe(config, config.validation)
    validation = read_validation(spec, config.validation, config.validation_samples, config.seed)
    model = name_or_file(config.model) if config.model else usual_model(spec)
    if model in TEXT_MODELS:
        rules, _ = split_rules({"learning_rate": TEXT_LEARNING_RATE, **keys}, Founding.model_fields)
    module, _ = initial_module(model, spec, config.seed, config.weights, config.freeze)
    charter = Charter([enrolment.member for enrolment in enrolments], model, module, spec, validation, rules)
    with coordinators.start(run, charter, coordinators.Settings(home, "cpu")) as coordinator:
        office = Office(run, home, coordinator.chain.id)
    for enrolment in enrolments:
        office.enrol(enrolment)
    office.move_to(config.address)
    return office
