"""Calls that wait for a person."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictBool

from toolbus.client.client import post
from toolbus.client.messages import check_call_id
from toolbus.errors import NotFound
from toolbus.gateway.errors import HttpError
from toolbus.gateway.routes.common import Approver, Back, Limit, Page, Reader, page_of, read_cursor
from toolbus.runs import OpenApproval
from toolbus.wire.ids import run_of
from toolbus.wire.inbox import Decision

router = APIRouter(prefix="/v1/approvals", tags=["approvals"])


class Verdict(BaseModel, extra="forbid"):
    approve: StrictBool
    reason: str | None = Field(default=None, max_length=2000)


class Decided(BaseModel):
    id: str
    by: str
    status: Literal["approved", "denied", "recorded"]


@router.get("", response_model=Page[OpenApproval])
async def list_approvals(
    caller: Reader, backend: Back, limit: Limit = 50, cursor: str | None = None
) -> Any:
    """The oldest first, each with all its arguments."""
    after = read_cursor(cursor) if cursor else None
    await backend.reader.catch_up()
    found = backend.reader.index.approvals(caller.tenant, limit + 1, after)
    return page_of(found, limit, lambda each: f"{each.requested_at!r}_{each.id}")


@router.post(
    "/{id}",
    responses={202: {"model": Decided, "description": "It counts when an aggregator reads it."}},
)
async def decide(
    id: str, body: Verdict, caller: Approver, backend: Back, response: Response
) -> Decided:
    """Approve or deny a call, in the token's name. Only the first decision counts."""
    view = await backend.view_for(caller, run_of(check_call_id(id)))
    if id not in view.calls:
        raise NotFound(f"There is no call {id}. See GET /v1/approvals.")
    if id not in view.approvals:
        call = view.calls[id]
        cause = f"{call.decided_by} has decided" if call.decided_by else f"it is {call.status}"
        raise HttpError(409, "not_waiting", f"Call {id} does not await approval: {cause}.")
    ours = Decision(id=id, approve=body.approve, by=caller.name, reason=body.reason or "")
    await post(backend.client, ours)
    try:
        with backend.reader.watching():
            if await backend.reader.confirm(ours):
                return Decided(id=id, by=ours.by, status="approved" if ours.approve else "denied")
    except NotFound as error:
        raise HttpError(409, "not_waiting", str(error)) from None
    response.status_code = 202
    return Decided(id=id, by=caller.name, status="recorded")
