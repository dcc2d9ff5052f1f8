"""What a request can name, in the API and in the explorer, and the refusal if there is no such thing."""

from typing import Annotated

from fastapi import HTTPException, Path, Query

from ledger.payout.report import Payee
from ledger.service.view import View

Height = Annotated[int, Path(ge=0)]
Start = Annotated[int, Query(ge=0, description="The first block's height.")]
Number = Annotated[int, Path(ge=1, description="The member's place in the order of enrolment.")]
Size = Annotated[int | None, Query(ge=1, description="The tree's size. Default: the newest.")]


def found(exists: object, what: str) -> None:
    if not exists:
        raise HTTPException(404, f"There is no such {what}.")


def payee_of(view: View, number: int) -> Payee:
    found(number <= len(view.report.payees), "member")
    return view.report.payees[number - 1]
