"""Every kind of record, and the check that one which was stored reads back whole."""

import json
from typing import get_args

from toolbus.fold.state import Snapshot
from toolbus.roles.aggregator.checkpoints import Checkpoint
from toolbus.wire import agents, events, inbox, tools, work
from toolbus.wire.base import Decoder, encode
from toolbus.wire.signing import AcceptedKeys

RECORDS = [
    *get_args(inbox.InboxRecord),
    *(work.ModelRequest, work.ScreenRequest, work.ToolCall, work.Signal, work.DeadLetter),
    *(agents.AgentSpec, agents.Loss, tools.ToolEntry, tools.Layout, AcceptedKeys),
    *(inbox.Takeover, events.EventBatch, Snapshot, Checkpoint),
]
BY_KIND = {record.model_fields["kind"].default: record for record in RECORDS}


def assert_read_whole(record):
    read = json.loads(encode(Decoder(BY_KIND[record["kind"]])(json.dumps(record).encode())))
    if record["v"] == 1 and (state := record.get("state")) and record["kind"] == "snapshot":
        # Version 1 stored its own estimates of the snapshot's size, which is now measured.
        for holder in filter(None, [state, state.get("run"), *state["queue"]]):
            del holder["size"]
    assert _contains(read, record), f"part of a stored {record['kind']} is lost: {record}"


def _contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and _contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(_contains, whole, part))
    return whole == part
