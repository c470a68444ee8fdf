"""An MCP write is sent once, and is an `error` only on the server's word that it did not run."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.support.web import http_server
from tests.toolkits.servers import MODERN, ODD, mcp_file
from toolbus.toolkits.mcp import mcp_servers

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_retries")]

OPENING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "shop", "version": "1"},
}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "pay")]
RESULTS = {"initialize": OPENING, "ping": {}, "tools/list": {"tools": TOOLS}}


def said(text, **fields):
    return {"result": {"content": [{"type": "text", "text": text}], **fields}}


def failed(code, message="No."):
    return {"error": {"code": code, "message": message}}


@pytest.fixture
def shop(desk, tmp_path):
    """The server answers each call with what `answer` makes of its request and JSON-RPC id."""

    @asynccontextmanager
    async def open_shop(answer, path="/mcp/"):
        calls = []

        async def handle(request):
            if request.path == "/mcp":
                return web.Response(status=307, headers={"Location": "/mcp/"})
            if request.method != "POST":
                return web.Response(status=405)
            message = await request.json()
            if "id" not in message:
                return web.Response(status=202)
            envelope = {"jsonrpc": "2.0", "id": message["id"]}
            if message["method"] == "tools/call":
                calls.append(message["params"]["name"])
                return answer(request, envelope)
            result = RESULTS.get(message["method"])
            reply = failed(-32601) if result is None else {"result": result}
            return web.json_response(envelope | reply, headers={"Mcp-Session-Id": "s"})

        async with http_server(handle) as url:
            server = {"url": url + path, "effect": {"look": "read", "pay": "write"}}
            async with desk(*mcp_servers(mcp_file(tmp_path, shop=server))) as opened:
                opened.calls = calls
                yield opened

    return open_shop


def page(status, text="", kind="text/html", **headers):
    return lambda *_: web.Response(status=status, text=text, content_type=kind, headers=headers)


def rpc(reply, status=200):
    return lambda _, envelope: web.json_response(envelope | reply, status=status)


def hang_up(request, _):
    request.transport.close()
    return web.Response()


ANSWERS = {
    "504": (page(504), "unknown", 3),
    "500 with a refusal's code": (rpc(failed(-32602), 500), "unknown", 3),
    "202": (page(202), "unknown", 3),
    "303": (page(303, Location="/mcp/"), "unknown", 3),
    "a web page": (page(200, "<html>"), "unknown", 3),
    "bad JSON": (page(200, "{", "application/json"), "unknown", 3),
    "a bad event": (page(200, "data: {\n\n", "text/event-stream"), "unknown", 3),
    "an ended stream": (page(200, ": wait\n\n", "text/event-stream"), "unknown", 3),
    "no response": (hang_up, "unknown", 3),
    "an invalid result": (rpc({"result": {"content": 5}}), "unknown", 3),
    "an internal error": (rpc(failed(-32603)), "unknown", 3),
    "a code of its own": (rpc(failed(-32000)), "unknown", 3),
    "invalid output": (rpc(failed(-32602, "Output validation error: no total")), "unknown", 3),
    "invalid arguments": (rpc(failed(-32602)), "error", 1),
    "no such method": (rpc(failed(-32601)), "error", 1),
    "isError": (rpc(said("Error executing tool pay: No funds", isError=True)), "error", 1),
    "403": (page(403), "error", 1),
    "429": (page(429), "error", 3),
    "a lost session": (page(404), "error", 3),
}


@pytest.mark.parametrize(("answer", "write", "reads"), ANSWERS.values(), ids=ANSWERS)
async def test_an_answer_says_whether_a_write_may_have_happened(shop, answer, write, reads):
    async with shop(answer) as opened:
        assert (await opened.call("shop_pay")).status == write
        assert (await opened.call("shop_look")).status == "error"

    assert opened.calls == ["pay"] + ["look"] * reads


@pytest.mark.parametrize("status", [307, 308])
async def test_a_write_that_is_redirected_is_not_sent_again(shop, status):
    def answer(request, envelope):
        reply = rpc(said("Done.")) if request.query else page(status, Location="/mcp/?again=1")
        return reply(request, envelope)

    async with shop(answer) as opened:
        assert (await opened.call("shop_pay")).status == "unknown"
        assert (await opened.call("shop_look")).content == "Done."

    assert opened.calls == ["pay", "look", "look"]


async def test_a_server_that_redirects_every_request_still_takes_writes(shop):
    async with shop(rpc(said("Paid.")), path="/mcp") as opened:
        assert (await opened.call("shop_pay")).content == "Paid."

    assert opened.calls == ["pay"]


async def test_calls_at_the_same_time_are_judged_each_by_its_own_status(shop):
    statuses = iter([403, 504] * 4)
    async with shop(lambda *_: web.Response(status=next(statuses))) as opened:
        handles = [await opened.submit("shop_pay") for _ in range(8)]
        calls = [(await handle.result()).calls[0] for handle in handles]

    assert sorted((call.status, "HTTP 403" in call.error) for call in calls) == (
        [("error", True)] * 4 + [("unknown", False)] * 4
    )


async def test_a_large_event_is_read(shop):
    def answer(_, envelope):
        event = f"data: {json.dumps(envelope | said('Paid.', padding='x' * 2**21))}\n\n"
        return web.Response(text=event, content_type="text/event-stream")

    async with shop(answer) as opened:
        assert (await opened.call("shop_pay")).content == "Paid."


async def test_a_child_is_believed_only_when_it_says_that_nothing_ran(desk, tmp_path):
    file = mcp_file(tmp_path, odd=ODD | {"effect": "write"}, new=MODERN | {"effect": "write"})
    async with desk(*mcp_servers(file)) as opened:
        results = [
            await opened.call("odd_add", **{"with": failed(-32602)}),
            await opened.call("odd_add", **{"with": failed(-32603)}),
            await opened.call("new_fail", how="refuse"),
            await opened.call("new_fail", how="crash"),
            await opened.call("new_fail", how="refuse the second round"),
        ]

    assert [each.status for each in results] == ["error", "unknown", "error", "unknown", "unknown"]
    assert "Too late" in results[-1].content
