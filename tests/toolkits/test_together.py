"""Tools of every kind, each in a process of its own."""

import json
import os

import jsonschema_rs
import pytest
from aiohttp import web

from tests.project.pages import ROOT
from tests.support.programs import npm_install, program, running
from tests.support.records import read_topic
from tests.support.vendors import AnthropicServer, Say
from tests.support.waiting import eventually
from tests.support.web import http_server
from tests.toolkits.servers import HERE, NOON_IN_TOKYO, TIME, mcp_file
from toolbus import Agent, Client
from toolbus.agent import spec_of
from toolbus.bus import Partition
from toolbus.namespace import publish_agents

NODE = ROOT / "executors/node"
CALLS = [
    ("price_lookup", {"sku": "TEA-01"}),
    ("shipping_rate", {"zone": "europe", "kilograms": 1.5}),
    ("time_convert_time", NOON_IN_TOKYO),
    ("pets_getPet", {"id": "rex"}),
    ("crm_ping", {}),
    ("shipping_rate", {"zone": "moon", "kilograms": 1}),
]


async def api(request):
    if request.path == "/tools":
        return web.json_response(
            {"tools": [{"name": "crm_ping", "input_schema": {"type": "object"}}]}
        )
    return web.Response(text=f"{request.method} {request.path}")


def published_schema(name):
    common = json.loads((ROOT / "schemas/common.json").read_text())
    schema = json.loads((ROOT / f"schemas/{name}.json").read_text().replace("common.json#", "#"))
    schema["$defs"] = schema.get("$defs", {}) | common["$defs"]
    return jsonschema_rs.validator_for(schema, offline=True)


@pytest.mark.kafka
@pytest.mark.timeout(400)
async def test_one_turn_bundles_python_node_mcp_openapi_and_a_sidecar(stack, tmp_path):
    def respond(seen):
        return (
            Say(json.dumps([each.content for each in seen.results]))
            if seen.turn
            else Say(calls=CALLS)
        )

    npm_install(NODE)
    async with AnthropicServer(respond) as server, http_server(api) as url:
        (tmp_path / "pets.py").write_text(
            "from toolbus.toolkits.http import openapi_tools\n"
            f"pets = openapi_tools({os.fspath(HERE / 'pets.yaml')!r}, name='pets', "
            f"operations=['getPet'], base_url={url!r})"
        )
        stack.start("aggregator")
        stack.start("model-worker", env=server.env)
        stack.start("executor", ROOT / "executors/pricing.py")
        stack.start("executor", "--mcp", mcp_file(tmp_path, time=TIME | {"trusted": True}))
        stack.start("executor", tmp_path / "pets.py")
        stack.start("executor", "--sidecar", url, "--service", "crm")
        await stack.ready()
        log = tmp_path / "node.log"
        with (
            log.open("w") as output,
            running(
                program("node"), "executor.mjs", cwd=NODE, env=stack.env, stderr=output
            ) as node,
        ):
            await eventually(lambda: "is ready" in log.read_text() or node.poll() is not None)
            assert node.poll() is None, log.read_text()
            async with Client(stack.bus, namespace=stack.namespace) as client:
                bus = client._bus
                await publish_agents(bus, [spec_of(Agent("all", model=server.model, tools=["*"]))])
                await bus.send(Partition("tool.shipping_rate", 0), "key", b"rubbish")
                result = await client.run("all", "Go.")
                (letter,) = await eventually(lambda: read_topic(bus, "dead-letters"))
                written = {
                    "inbox": await read_topic(bus, "inbox"),
                    "tools": await read_topic(bus, "tools"),
                }
            node.terminate()
            assert node.wait(30) == 0, log.read_text()

    price, rate, time, pet, ping, refused = json.loads(result.output)
    assert (price, rate, pet, ping) == (
        "4.50",
        '{"euros":10.7}',
        "GET /pets/rex",
        "POST /tools/crm_ping",
    )
    assert "T12:00:00+09:00" in time and "zone must be one of" in refused
    assert (len(server.requests), server.rejected) == (2, [])
    for topic, records in (written | {"dead-letters": [letter]}).items():
        for record in records:
            published_schema(topic).validate(json.loads(record.value))
