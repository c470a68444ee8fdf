import base64

import pytest
import standardwebhooks
from aiohttp import web

from tests.support.waiting import eventually, next_event
from tests.support.web import http_server
from toolbus import ConfigError
from toolbus.gateway.webhook import read_webhook

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()


async def test_signed_notices_come_at_least_once_through_failures_and_restarts(
    client, open_gateway, monkeypatch
):
    monkeypatch.setenv("TOOLBUS_WEBHOOK_SECRET", SECRET)
    monkeypatch.setattr("toolbus.gateway.webhook.FIRST_DELAY", 0.01)
    tries, status = [], 500

    async def receive(request):
        payload = standardwebhooks.Webhook(SECRET).verify(
            await request.read(), dict(request.headers)
        )
        tries.append((status, request.headers["webhook-id"], payload))
        return web.Response(status=status)

    def delivered():
        return list({id: payload for code, id, payload in tries if code == 204}.values())

    await client.run("desk", "Before there was a webhook.")
    async with http_server(receive) as url:
        async with open_gateway(webhook=read_webhook(url)):
            handle = await client.submit("desk", "Pay.")
            await eventually(lambda: len(tries) >= 3)
        asked = await next_event(handle, "approval_requested")
        await client.decide(asked.call, False)
        await handle.result()
        large = await client.run("desk", "x" * 50_000)
        status = 204
        async with open_gateway(webhook=read_webhook(url)):
            await eventually(lambda: len(delivered()) == 3)

    opened, ended, shortened = delivered()
    assert len({id for _, id, _ in tries}) == 3
    assert (opened["text"], opened["data"]["arguments"]) == (
        f"pay needs approval: {asked.call}",
        asked.arguments,
    )
    assert (ended["type"], ended["data"]["id"]) == ("run_finished", handle.id)
    assert (shortened["data"]["id"], shortened["omitted"]) == (large.id, ["output"])


def test_a_webhook_needs_its_secret():
    with pytest.raises(ConfigError, match="TOOLBUS_WEBHOOK_SECRET"):
        read_webhook("http://127.0.0.1/hook")
