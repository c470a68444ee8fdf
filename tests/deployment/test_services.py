"""Every role in a process of its own, on Apache Kafka, with a vendor's SDK over HTTP."""

import json
from pathlib import Path

import pytest

from tests.support.vendors import AnthropicServer, ResponsesServer, Say
from tests.support.waiting import eventually
from toolbus import Client

pytestmark = pytest.mark.kafka

APPS = Path(__file__).parent / "apps"


@pytest.mark.parametrize("vendor", [AnthropicServer, ResponsesServer])
async def test_the_main_job(stack, vendor):
    shown = []

    def respond(seen):
        """The user's message lists the calls to make."""
        shown.append(seen)
        return Say("Done.") if seen.turn else Say(calls=json.loads(seen.user_texts[-1]))

    async def run(*calls, **options):
        result = await client.run("agent", json.dumps(calls), **options)
        assert result.status == "completed", result.message
        return result

    async with vendor(respond) as server, Client(stack.bus, namespace=stack.namespace) as client:
        stack.env["TEST_MODEL"] = server.model
        stack.start("aggregator")
        stack.start("model-worker", env=server.env)
        stack.start("executor", APPS / "mixed.py")
        assert (await stack.command("agents", "apply", APPS / "mixed.py")).returncode == 0
        await stack.ready()
        founders = list(stack.services)

        # Six parallel calls reach the provider as one ordered bundle.
        six = [
            ("slow", {}),
            ("fast", {"number": 1}),
            ("raising", {}),
            ("fast", {"number": "one"}),
            ("invented", {}),
            ("hanging", {}),
        ]
        result = await run(*six, conversation="early")
        assert len(server.requests) == 2
        bundle = shown[1].results
        assert [(each.name, each.arguments) for each in bundle] == six
        assert [each.is_error for each in bundle] == [False, False, True, True, True, True]
        clues = ["slow", "2", "disk is on fire", "number", "no tool named", "did not finish"]
        assert all(clue in each.content for clue, each in zip(clues, bundle, strict=True))
        assert [each.status for each in result.calls] == ["ok"] * 2 + ["error"] * 3 + ["timeout"]

        # Parallel calls to one tool overlap: none returns until all five have begun.
        result = await run(*[("meet", {"of": 5})] * 5)
        assert [each.summary for each in result.calls] == ["5"] * 5

        # An executor started later is used by the next conversation, and not by an earlier one.
        first = await stack.start("executor", APPS / "latecomer.py").ready()
        result = await run(("whoami", {}))
        assert result.calls[0].summary == str(first.process.pid)
        await run(("fast", {"number": 1}), conversation="early")
        assert "whoami" not in shown[-1].tools

        # Two replicas share a tool's calls.
        second = await stack.start("executor", APPS / "latecomer.py").ready()
        result = await run(*[("whoami", {})] * 8)
        pids = sorted(int(each.summary) for each in result.calls)
        assert pids == sorted([first.process.pid, second.process.pid] * 4)

        async def nothing_is_queued():
            listed = json.loads((await stack.command("topics", "--json")).stdout)
            return not any(topic["lag"] for topic in listed["items"])

        await eventually(nothing_is_queued)
        assert server.rejected == []
        assert [service.process.poll() for service in founders] == [None] * 3
        assert [await service.stop() for service in stack.services] == [0] * 5
