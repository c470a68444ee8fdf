"""A few conversations that grow for as long as the faults last, and move from fork to fork."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

from toolbus import BusUnavailable, ConfigError

CONVERSATIONS = 3
FORK_EVERY = 8
PAUSE_SECONDS = 1.0


def chapter(name, number):
    """Long enough that each run makes a segment, and every few runs a summary."""
    turns = [[["lookup", {"token": f"{name}/0", "seconds": 0}]]]
    plan = {"name": name, "think": 0.1, "turns": turns, "chapter": number}
    return json.dumps(plan | {"padding": "word " * 1200})


class Chapters:
    def __init__(self, client):
        self._client, self._is_ending = client, False
        self.counts = Counter(runs=0, forks=0, summaries=0)
        self.broken = Counter(long_runs_failed=0, histories_not_whole=0)
        self._tasks = [asyncio.create_task(self._write(book)) for book in range(CONVERSATIONS)]

    async def _write(self, book):
        conversation, written = f"book {book}", []
        while not self._is_ending:
            name = f"book-{book}-{len(written)}"
            written.append(chapter(name, len(written)))
            await self._run(conversation, name, written[-1])
            if len(written) % FORK_EVERY == 0:
                # If the first answer was lost in an outage, the second try finds the fork made.
                with suppress(ConfigError):
                    await _insist(self._client.fork, conversation, name)
                await _insist(self._client.delete, conversation)
                conversation = name
                self.counts["forks"] += 1
            await asyncio.sleep(PAUSE_SECONDS)
        entries = await _insist(self._client.history, conversation)
        said = [entry.text for entry in entries if entry.role == "user"]
        self.broken["histories_not_whole"] += said != written or len(entries) != 4 * len(written)

    async def _run(self, conversation, name, text):
        handle = await _insist(
            self._client.submit, "reader", text, conversation=conversation, id=name
        )
        result = await _insist(handle.result)
        self.counts["runs"] += 1
        self.counts["summaries"] += sum(
            [e.type == "history_compacted" async for e in handle.events()]
        )
        if result.status != "completed":
            self.broken["long_runs_failed"] += 1
            print(f"{name}: {result}", flush=True)

    async def finish(self):
        self._is_ending = True
        async with asyncio.timeout(300):
            await asyncio.gather(*self._tasks)
        self.broken["never_forked_or_summarised"] = int(not all(self.counts.values()))


async def _insist(action, *arguments, **options):
    while True:
        with suppress(BusUnavailable):
            return await action(*arguments, **options)
        await asyncio.sleep(1)
