"""Finding blobs on each bus, wherever they lie."""

import random
import time

import pytest

from tests.support.processes import new_namespace
from toolbus.blobs import BusBlobs
from toolbus.bus import Partition, open_bus
from toolbus.namespace import create_namespace
from toolbus.wire.base import DAY
from toolbus.wire.ids import blob_folder, blob_reference, key_of_conversation
from toolbus.wire.topics import BLOBS

FOLDER = blob_folder(key_of_conversation("c"), 0)


@pytest.fixture
async def namespace(bus_url):
    async with open_bus(bus_url, new_namespace()) as bus:
        yield await create_namespace(bus, 1)


@pytest.mark.parametrize("error", [0, -DAY, 5, DAY], ids=["on time", "copied", "skewed", "ahead"])
async def test_blobs_are_found_whatever_time_their_references_give(namespace, error):
    stored = {}
    for size in (1, 2_000_000, 512 * 1024, 10):
        data = random.Random(size).randbytes(size)
        stored[reference := blob_reference(data, time.time() + error)] = data
        await BusBlobs(namespace, BLOBS).put(FOLDER, reference, data)

    reader = BusBlobs(namespace, BLOBS)

    assert {each: await reader.get(FOLDER, each) for each in reversed(stored)} == stored
    assert await reader.references(0) == {FOLDER: set(stored)}


async def test_a_blob_that_is_forged_incomplete_or_in_another_folder_is_missing(namespace):
    blobs, now = BusBlobs(namespace, BLOBS), time.time()
    forged, half, foreign = (blob_reference(data, now) for data in (b"a", b"bb", b"c"))
    await blobs.put(FOLDER, forged, b"forged")
    await namespace.bus.send(Partition("blobs", 0), f"{FOLDER}/{half}/1-of-2", b"b")
    await blobs.put(f"{FOLDER}1", foreign, b"c")

    for reference in (forged, half, foreign, "../rubbish"):
        with pytest.raises(FileNotFoundError):
            await blobs.get(FOLDER, reference)
