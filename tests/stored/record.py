"""Records the fixture of the current format: `python -m tests.stored.record`.

To record a version that is not released yet again, remove its folder first. A released version's
fixture never changes.
"""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.stored.app import build
from tests.support.waiting import eventually, next_event
from toolbus import Runtime
from toolbus.bus import Partition
from toolbus.bus.sqlite import SqliteBus
from toolbus.client.orders import give, new_cancel, new_order
from toolbus.namespace.catalogs import Losses
from toolbus.roles.aggregator import checkpoints
from toolbus.wire import inbox
from toolbus.wire.base import FORMAT_VERSION
from toolbus.wire.orders import RemoveAgent, Switch
from toolbus.wire.signing import Keyring


async def record(folder, patch):
    records, send = [], SqliteBus.send

    def noted(bus, partition, key, value):
        records.append({"topic": partition.topic, "key": key, "value": value and value.decode()})
        return send(bus, partition, key, value)

    def checkpoint_is_current():
        folded = sum(each["topic"] == "inbox" for each in records)
        return any(each["key"] == f"checkpoint@{folded}" for each in records)

    patch.setattr(SqliteBus, "send", noted)
    patch.setattr(SqliteBus, "send_ahead", noted)
    # The waiting run's snapshot is then a patch, as a larger one's would be.
    patch.setattr(checkpoints, "PATCH_ABOVE", 1000)
    agents, _ = build([], recording=True)
    async with Runtime(agents) as client:
        await client.run("auditor", "Audit.", conversation="source")
        await client.fork("source", to="audit")
        done = await client.run("clerk", "Hello.", conversation="stored", id="done")
        waiting = await client.submit("clerk", "Settle up.", conversation="stored", id="waiting")
        for account in ("Zoë", "savings"):
            await next_event(waiting, "approval_requested", arguments={"account": account})
        await client.delete("never begun")
        deployment = client._reader.namespace
        # Records of the remaining kinds, about work that is over.
        deployment.post(inbox.Cancel(id=done.id))
        deployment.post(inbox.Decision(id=f"{done.id}-1-1-0", approve=True, by="ada"))
        late = inbox.OutsideResult(content="Too late.")
        deployment.post(inbox.Resolution(id=f"{done.id}-1-1-0", nonce="late", result=late))
        deployment.post(inbox.Release(id=f"{done.id}-1", attempt=1, nonce="gone"))
        deployment.post(inbox.Undeliverable(id=f"{done.id}-1", attempt=1, cause="No topic."))
        deployment.post(inbox.Abort(id=done.id, cause="Too large."))
        deployment.post(inbox.Unrouted(id=f"{done.id}-1-1-0", attempt=1, is_gone=True))
        switch = {"subject": "tool", "name": "balance", "is_paused": False, "number": 1}
        await give(client, new_order(Switch, "ada", "Mended.", **switch))
        await give(client, new_cancel(None, "nobody", "ada", ""))
        await give(client, new_order(RemoveAgent, "ada", "", name="gone"))
        # It is for a partition that does not exist, so it stops nothing.
        async with Losses(deployment.bus) as losses:
            await losses.declare("it was restored", {1: 0})
        await client._agents.announce_keys(Keyring((b"retired",)))
        await client._agents.announce_keys(Keyring())
        deployment.bus.send(Partition("tool.balance", 0), "key", b"rubbish")
        await eventually(lambda: any('"lease"' in (each["value"] or "") for each in records))
        await eventually(lambda: any(each["topic"] == "dead-letters" for each in records))
        await eventually(checkpoint_is_current)
        # This one is left in the inbox, beyond the checkpoint.
        queued = await client.submit("clerk", "Thanks.", conversation="stored", id="queued")

        folder.mkdir()
        with closing(sqlite3.connect(folder / "bus.sqlite")) as copy:
            deployment.bus._store._db.backup(copy)
        lines = [json.dumps(each, ensure_ascii=False) + "\n" for each in records]
        (folder / "records.jsonl").write_text("".join(lines), encoding="utf-8")
        runs = {"at": time.time(), "done": done.id, "waiting": waiting.id, "queued": queued.id}
        (folder / "runs.json").write_text(json.dumps(runs, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(record(Path(__file__).parent / f"v{FORMAT_VERSION}", pytest.MonkeyPatch()))
