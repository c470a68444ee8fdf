"""The procedures of docs/operations.md: backing up, restoring and moving a namespace."""

import asyncio
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.kafka import require_kafka
from tests.support.processes import Stack, new_namespace
from tests.support.records import read_topic
from tests.support.waiting import eventually, next_event
from toolbus import Client, NotFound
from toolbus.bus import open_bus
from toolbus.dev.broker import LocalKafka
from toolbus.wire.topics import BLOB_TOPICS, CORE_TOPICS, tool_topic

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(300)]

APP = Path(__file__).parent / "apps" / "bank.py"


@asynccontextmanager
async def serving(stack, *flags):
    """Every role, and a client. They are stopped as the docs say, with the aggregator last."""
    stack.env["LEDGER"] = str(stack.folder / "ledger")
    roles = [
        ("executor", APP, "--drain", 1),
        ("model-worker", APP, "--drain", 1),
        ("aggregator", *flags),
    ]
    services = [stack.start(*role) for role in roles]
    assert (await stack.command("agents", "apply", APP)).returncode == 0
    await stack.ready()
    async with Client(stack.bus, namespace=stack.namespace) as client:
        yield client, services[-1]
    assert [await service.stop() for service in services] == [0, 0, 0]


async def wait_for_approval(client, text, **options):
    handle = await client.submit("bank", text, **options)
    return handle, (await next_event(handle, "approval_requested")).call


async def assert_stopped(stack, aggregator):
    await aggregator.answers("/readyz", 503, "--accept-loss")

    async def doctor_says_so():
        doctor = await stack.command("doctor")
        return doctor.returncode == 1 and "The aggregators have stopped" in doctor.stdout

    await eventually(doctor_says_so)


def copy_folder(source, target):
    # Kafka's index files are sparse, and would take gigabytes otherwise.
    subprocess.run(["cp", "-a", source, target], check=True)


@pytest.mark.parametrize("is_noticed", [True, False], ids=["by the aggregator", "by the operator"])
async def test_no_write_runs_again_after_the_disk_is_restored(tmp_path, is_noticed):
    require_kafka()
    data, backup = tmp_path / "kafka", tmp_path / "backup"

    def restore():
        kafka.stop()
        shutil.rmtree(data)
        backup.rename(data)
        kafka.start()

    with LocalKafka(data) as kafka, Stack(kafka.url, tmp_path) as stack:
        async with serving(stack) as (client, aggregator):
            await client.run("bank", "Hello.", conversation="ada")
            handle, call = await wait_for_approval(client, "Pay Bo.")
            copy_folder(data, backup)
            await client.decide(call, True)
            await handle.result()
            if is_noticed:
                await asyncio.to_thread(restore)
                await assert_stopped(stack, aggregator)
        if not is_noticed:
            await asyncio.to_thread(restore)
            assert (await stack.command("declare-loss")).returncode == 0
        await assert_stopped(stack, restarted := stack.start("aggregator"))
        await restarted.stop()

        async with serving(stack, "--accept-loss") as (client, _):
            run = await client.get(handle.id)
            assert (run.reason, run.calls[0].status) == ("data_loss", "unknown")
            with pytest.raises(NotFound):
                await client.decide(call, True)
            assert (await client.run("bank", "Hi.", conversation="ada")).output == "Hello. Hi."
            assert (await stack.command("doctor")).returncode == 0
    assert (tmp_path / "ledger").read_text() == "Pay Bo.\n"


async def copy_topics(url, source, target, drop_from_inbox):
    """As a mirroring tool does: partitions are kept, and offsets and times are not."""
    async with open_bus(url, source) as old, open_bus(url, target) as new:
        counts = await old.topics()
        for topic in (*CORE_TOPICS, *BLOB_TOPICS, tool_topic("pay")):
            await new.create([topic], counts[topic.name])
            dropped = drop_from_inbox if topic.name == "inbox" else 0
            records = [r for r in await read_topic(old, topic.name) if r.offset >= dropped]
            await asyncio.gather(*(new.send(r.partition, r.key, r.value) for r in records))


@pytest.mark.parametrize("expired", [0, 1], ids=["offsets kept", "offsets shifted"])
async def test_a_namespace_moves_with_its_conversations(stack, expired):
    async with serving(stack) as (client, _):
        done, call = await wait_for_approval(client, "Pay Bo.", conversation="ada", id="1")
        await client.decide(call, True)
        await done.result()
        waiting, call = await wait_for_approval(client, "Pay Cy.")
    source, stack.namespace = stack.namespace, new_namespace()
    stack.env["TOOLBUS_NAMESPACE"] = stack.namespace

    await copy_topics(stack.bus, source, stack.namespace, drop_from_inbox=expired)

    if expired:
        await assert_stopped(stack, unaware := stack.start("aggregator"))
        await unaware.stop()
    async with serving(stack, "--accept-loss") as (client, _):
        again = await client.run("bank", "Pay Bo.", conversation="ada", id="1")
        assert again == await done.result()
        assert (await client.run("bank", "Hi.", conversation="ada")).output == "Pay Bo. Hi."
        assert (await client.get(waiting.id)).status == (
            "failed" if expired else "awaiting_approval"
        )
    assert (stack.folder / "ledger").read_text() == "Pay Bo.\n"
