import json
import re
import shutil

import pytest

from tests.project.pages import ROOT, blocks, follow, read
from tests.support.vendors import AnthropicServer, Say
from toolbus import Context
from toolbus.wire.inbox import Result
from toolbus.wire.tools import ToolEntry
from toolbus.wire.work import ToolCall

LAPTOP, KAFKA = read("docs/tutorial.md").split("## Services on Kafka")


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_the_readme_example_answers_from_its_tool():
    def respond(seen):
        if not seen.results:
            return Say(calls=[(seen.tools[0], {"sku": "TEA-01"})])
        return Say(f"{seen.results[0].content} units.")

    async with AnthropicServer(respond) as server:
        assert await follow(read("README.md"), env=server.env) == "120 units.\n"


async def test_the_tutorial_on_a_laptop():
    assert "1 passed" in await follow(LAPTOP)


@pytest.mark.kafka
async def test_the_tutorial_on_kafka(stack, tmp_path):
    (tmp_path / "support.py").write_text(blocks(LAPTOP)[0][1])

    assert "B2: due next week" in await follow(KAFKA, stack)
    assert [service.process.poll() for service in stack.services] == [None] * 5


@pytest.mark.kafka
async def test_the_shop_as_services(stack, monkeypatch):
    monkeypatch.chdir(ROOT)
    page = read("executors/README.md")

    assert "EUR 16.60" in await follow(page, stack)

    listed = (await stack.command("tools", "list")).stdout.splitlines()[1:]
    assert dict(line.split()[:2] for line in listed) == {
        "price_lookup": "pricing",
        "quote_send": "quotes",
        "quote_write": "quotes",
        "stock_level": "stock",
        "stock_search": "stock",
    }


async def test_the_reference_examples():
    tools = read("docs/tools.md")
    assert "Approved by Grace" in await follow(tools + read("docs/agents.md"))

    defined = {}
    exec(blocks(tools)[0][1], defined)
    assert await defined["shout"].prepare({"text": "hi"})(Context()) == "HI"


async def test_the_model_settings_reach_the_provider():
    async with AnthropicServer(lambda seen: Say('{"risky": false, "why": "Known."}')) as server:
        assert '"risky": false' in await follow(read("docs/models.md"), env=server.env)

    assert server.requests[0]["thinking"] == {"type": "adaptive"}


async def test_the_demo_request():
    assert "EUR 15.20" in await follow(read("docs/cli.md"))


@pytest.mark.parametrize("page", ["safeguards", "trajectories", "toolkits"])
async def test_a_page_prints_what_it_says(page):
    assert await follow(read(f"docs/{page}.md"))


def test_the_openapi_example_loads(tmp_path):
    shutil.copy(ROOT / "tests/toolkits/pets.yaml", tmp_path)
    (example,) = (body for _, body in blocks(read("docs/toolkits.md")) if "# pets.py" in body)

    exec(example, defined := {})

    assert defined["pets"].patterns == ["pets_getPet", "pets_putPet"]


def test_the_protocols_examples_are_records():
    examples = re.findall(r"```json\n(.*?)```", read("docs/protocol.md"), re.DOTALL)

    for example, kind in zip(examples, (ToolEntry, ToolCall, Result), strict=True):
        assert kind.model_validate_json(example).model_fields_set == json.loads(example).keys()
