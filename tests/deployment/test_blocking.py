"""User code that blocks its event loop or hangs, and probes that tell the truth."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.deployment.apps import blocking
from tests.support.kafka import require_kafka
from tests.support.processes import Stack
from tests.support.records import read_topic
from tests.support.waiting import eventually
from toolbus import Client, Runtime
from toolbus.dev.broker import LocalKafka
from toolbus.fold.timers import FIRST_LEASE_WAIT, SECOND_LEASE_WAIT
from toolbus.wire.inbox import read_inbox

pytestmark = pytest.mark.kafka

APP = Path(blocking.__file__)
LEASE_SECONDS = FIRST_LEASE_WAIT + SECOND_LEASE_WAIT


def starts(gate):
    began = Path(f"{gate}.began")
    return len(began.read_text()) if began.exists() else 0


def roles_besides_the_executor(stack):
    return Runtime([blocking.desk], bus=stack.bus, namespace=stack.namespace)


async def test_a_tool_that_blocks_for_longer_than_a_lease_harms_no_call(stack, tmp_path):
    paying, exporting, later = (tmp_path / name for name in ("pay", "export", "later"))
    executor = await stack.start("executor", APP).ready()
    async with roles_besides_the_executor(stack) as client:

        async def has_outlasted_a_lease():
            records = [read_inbox(each.value) for each in await read_topic(client._bus, "inbox")]
            leases = [r for r in records if r.kind == "lease" and r.id.startswith(blocker.id)]
            return any(lease.elapsed > LEASE_SECONDS + 1 for lease in leases)

        neighbour = await client.submit("desk", f"pay {paying}")
        await eventually(lambda: starts(paying))
        blocker = await client.submit("desk", f"export {exporting}")
        await executor.answers("/readyz", 503, "blocked its event loop")
        unclaimed = await client.submit("desk", f"pay {later}")
        await eventually(has_outlasted_a_lease)

        assert (await client.get(unclaimed.id)).calls[0].status == "queued"
        assert await executor.probe("/healthz") == (200, "ok\n")
        for gate in (paying, later, exporting):
            gate.touch()
        for handle in (neighbour, blocker, unclaimed):
            assert [call.status for call in (await handle.result()).calls] == ["ok"]
    assert (starts(paying), starts(exporting)) == (1, 1)
    assert "Tool export, in call" in executor.log.read_text()
    assert await executor.stop() == 0


async def test_a_runtime_keeps_its_leases_while_its_own_loop_is_blocked(stack, tmp_path, caplog):
    gate = tmp_path / "gate"
    for role in (["aggregator"], ["model-worker", APP]):
        stack.start(*role)
    await stack.ready()
    place = {"bus": stack.bus, "namespace": stack.namespace}
    async with Runtime([blocking.desk], [blocking.export], **place) as client:
        # Nothing on this loop can open the gate once the tool has begun.
        opening = f'until [ -e "$0.began" ]; do sleep 0.1; done; sleep {LEASE_SECONDS + 2}; : >"$0"'
        with subprocess.Popen(["timeout", "60", "sh", "-c", opening, gate]):
            result = await client.run("desk", f"export {gate}")

    assert [(call.status, call.attempts) for call in result.calls] == [("ok", 1)]
    assert "Tool export, in call" in caplog.text


async def test_calls_that_hang_or_block_past_their_timeout_fail_the_health_probe(stack, tmp_path):
    hanging, blocked = tmp_path / "hanging", tmp_path / "blocked"
    executor = await stack.start("executor", APP).ready()
    async with roles_besides_the_executor(stack) as client:
        await client.submit("desk", f"fetch {hanging}")
        await executor.answers("/healthz", 503, "all 2 slots of tool.fetch")
        assert 'in_flight{tool="fetch"} 2' in (await executor.probe("/metrics"))[1]
        hanging.touch()
        await executor.ready()

        await client.submit("desk", f"export {blocked}")
        await executor.answers("/healthz", 503, "blocked its event loop")
        blocked.touch()
        await executor.ready()


async def test_a_second_signal_ends_an_executor_whose_loop_is_blocked(stack, tmp_path):
    executor = await stack.start("executor", APP).ready()
    async with roles_besides_the_executor(stack) as client:
        await client.submit("desk", f"export {tmp_path / 'never'}")
        await executor.answers("/readyz", 503, "blocked its event loop")

        async def has_ended():
            executor.send_signal(signal.SIGTERM)
            return executor.process.poll() is not None

        await eventually(has_ended)

    assert executor.process.returncode == -signal.SIGTERM


async def test_no_role_is_ready_while_kafka_does_not_answer(tmp_path):
    require_kafka()
    with LocalKafka(tmp_path / "kafka") as kafka, Stack(kafka.url, tmp_path) as stack:
        for role in (["aggregator"], ["model-worker"], ["executor", APP], ["gateway"]):
            stack.start(*role)
        await stack.ready()

        os.kill(kafka.pids[0], signal.SIGSTOP)
        try:
            for service in stack.services:
                await service.answers("/readyz", 503, "has not answered")
                assert (await service.probe("/healthz"))[0] == 200
        finally:
            os.kill(kafka.pids[0], signal.SIGCONT)

        await stack.ready()
        await stack.command("agents", "apply", APP)
        async with Client(stack.bus, namespace=stack.namespace) as client:
            assert (await client.run("desk", "nothing x")).reason == "unknown_provider"
