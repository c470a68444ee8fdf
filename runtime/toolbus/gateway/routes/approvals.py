"""Calls that wait for a person."""

import asyncio
from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictBool

from toolbus.client.messages import check_call_id
from toolbus.errors import NotFound
from toolbus.gateway.errors import HttpError
from toolbus.gateway.routes.common import (
    CONFIRM_SECONDS,
    Approver,
    Back,
    Limit,
    Page,
    Reader,
    page_of,
    read_cursor,
)
from toolbus.runs import OpenApproval
from toolbus.runs.view import check_decision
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
    await backend.mirror.catch_up()
    found = backend.mirror.index.approvals(caller.tenant, limit + 1, after)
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
    with backend.mirror.watch(run_of(id)) as watch, suppress(TimeoutError):
        await backend.client._post(ours)
        try:
            async with asyncio.timeout(CONFIRM_SECONDS):
                async for event in watch.events():
                    if check_decision([event], ours):
                        status: Literal["approved", "denied"] = (
                            "approved" if ours.approve else "denied"
                        )
                        return Decided(id=id, by=caller.name, status=status)
        except NotFound as error:
            raise HttpError(409, "not_waiting", str(error)) from None
    response.status_code = 202
    return Decided(id=id, by=caller.name, status="recorded")
