"""Checks the promises against what the tools, the model and the client saw, and the logs."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

from tests.simulation.shop import BULK, JOBS, MAY_BE_GONE, checksum
from toolbus.client.entries import imported, shown
from toolbus.fold import size
from toolbus.fold.draft import Place
from toolbus.fold.state import encode_snapshot
from toolbus.fold.step import step
from toolbus.fold.switches import Switches, inputs_for
from toolbus.fold.texts import DID_NOT_FIT, TOOL_PAUSED, handed_off
from toolbus.roles.aggregator.snapshots import CHECKPOINT, SnapshotIndex, as_patch
from toolbus.roles.model_worker.summaries import lines_of
from toolbus.wire.events import position_of, read_events
from toolbus.wire.ids import conversation_key, run_of
from toolbus.wire.inbox import read_inbox
from toolbus.wire.transcript import Bundle, Reply, UserMessage
from toolbus.wire.versions import version_of

REFUSALS = (
    "wrong_tenant",
    "conversation_too_large",
    "not_resumable",
    "conversation_busy",
    "agent_paused",
)


def judge(world, results, excuses=None, approved=(), is_cramped=False):
    """`excuses` has, by run id, the reasons for which the users have made a run end early.

    In a world that `is_cramped`, any conversation may reach its size limit.
    """
    assert not world.broker.records("dead-letters")
    stories = events_tell_one_story(world, results)
    reports = _reports(stories)
    one_answer_and_one_bundle(world, reports)
    no_run_lost(world, stories, results, excuses or {}, is_cramped)
    at_most_once(world, reports, approved)
    calls_keep_to_their_versions(world, stories)
    only_accepted_calls_run(world, stories)
    tenants_stay_apart(world)
    work_keeps_its_priority_and_pool(world, stories)
    usage_adds_up(world, stories)
    snapshots_match_the_log(world)


def _reports(stories):
    finished = (e for story in stories for e in story if e.type == "call_finished")
    return {event.report.id: event.report for event in finished}


def answers_count_once(world, receipts):
    """Whoever was told that their answer has counted, or has not, was told the truth."""
    reports = _reports(events_tell_one_story(world, []))
    for call, by, counted in receipts:
        if counted:
            assert reports[call].resolved_by == by, reports[call]
        # A network that reorders can bring the answer to a repeat before that to the original.
        elif counted is False and not world.weather.reorder:
            assert reports[call].resolved_by != by, reports[call]


def _right_content(call, report):
    if report.resolved_by:
        return report.resolved_by + (", signed" if call.name == "sign" else "")
    return (
        handed_off("second")
        if call.name.startswith("transfer")
        else call.arguments.get("token", "Done.")
    )


def prompt_fits_history(prompt, history):
    """The model saw the whole history so far: a right summary of its start, and then the rest."""
    skipped = 1 + len(prompt.summary.tasks) if prompt.summary else 0
    kept = [shown(entry, None) for entry in prompt.transcript[skipped:]]
    start = len(history) - len(kept)
    assert kept == [entry.model_copy(update={"run": None}) for entry in history[start:]]
    lines = [line for entry in imported(history[:start]) for line in lines_of(entry)]
    assert (prompt.summary.text if prompt.summary else "0") == checksum(lines)


def accepted_results(world):
    """Of every run that was accepted and has ended, those of sub-agents too."""
    return [story[-1].result for story in events_tell_one_story(world, []) if _has_ended(story)]


def one_answer_and_one_bundle(world, reports):
    told = {}
    for prompt in world.evidence.prompts:
        for entry, following in pairwise([*prompt.transcript, None]):
            asked = entry.calls if isinstance(entry, Reply) else ()
            answers = following.results if isinstance(following, Bundle) else ()
            assert [call.name for call in asked] == [each.tool for each in answers], "a bad bundle"
            for call, answer in zip(asked, answers, strict=True):
                assert told.setdefault(answer.call, answer) == answer, "two answers to one call"
                assert reports[answer.call].status == answer.status
                right = _right_content(call, reports[answer.call])
                *notes, content = answer.content.split("]\n")
                assert answer.status != "ok" or content in (right, right + BULK, DID_NOT_FIT)
                assert notes or reports[answer.call].asked_arguments is None, "an untold edit"


def no_run_lost(world, stories, results, excuses, is_cramped):
    ended = {story[0].run: story[-1].result for story in stories if _has_ended(story)}
    anywhere = {"conversation_too_large"} if is_cramped else set()
    for result in results:
        if result.reason not in excuses.get(result.id, set()) | anywhere:
            _check_completed(world, result, is_cramped)
    for story in (story for story in stories if story[0].parent):
        # A network that reorders can bring a sub-agent its cancel before its task.
        assert _has_ended(story) or world.weather.reorder, f"{story[0].run} never ended"
    for caller in ended.values():
        for call in caller.calls:
            if call.child_run and call.status == "ok":
                _check_completed(world, ended[call.child_run], is_cramped)


def _check_completed(world, result, is_cramped):
    assert result.status == "completed", result
    for call in result.calls:
        is_gone = call.reason == "unknown_tool" and call.tool in MAY_BE_GONE
        if (is_gone and len(world.releases) > 1) or (
            world.has_pauses and call.error == TOOL_PAUSED
        ):
            continue
        if call.tool in ("relay", "helper", "transfer_to_second"):
            assert call.status in ({"ok", "error"} if is_cramped else {"ok"}), call
            continue
        # A call that was dropped would end as a timeout.
        then = call.arguments["then"]
        allowed = {"ok": {"ok"}, "bulk": {"ok"}, "refuse": {"error"}, "crash": set()}[then]
        allowed = {"ok", "timeout"} if call.tool == "ask" else allowed
        allowed |= {"unknown"} if call.tool not in ("look", "ask") else set()
        allowed |= {"denied"} if call.tool == "wire" else set()
        allowed |= {"error"} if (call.tool, then) == ("look", "crash") else set()
        assert call.status in allowed, call
        assert call.status != "ok" or bool(call.resolved_by) == (call.tool in ("ask", *JOBS))


def at_most_once(world, reports, approved):
    done = Counter(call for _, _, call in world.evidence.effects)
    once = Counter(token for tool, token, _ in world.evidence.effects if tool != "upsert")
    assert max(once.values(), default=0) <= 1, f"a write was done twice: {once}"
    for id, tokens in world.evidence.tokens_by_call.items():
        assert len(tokens) == 1, f"different calls had the id {id}"
    for id in world.evidence.seconds_by_call.keys() & reports.keys():
        ran_with = world.evidence.seconds_by_call[id]
        assert ran_with == {reports[id].arguments["seconds"]}, f"it ran with {ran_with}"
    for id in done:
        assert reports[id].status in ("ok", "unknown"), f"it happened: {reports[id]}"
        for ran in world.evidence.versions_by_call[id] if reports[id].tool == "wire" else ():
            assert (id, version_of(ran).id) in approved, f"nobody approved {reports[id]} for {ran}"
    for report in reports.values():
        if report.status == "ok" and report.effect != "read" and report.tool != "helper":
            assert done[report.id], f"it never happened: {report}"


def calls_keep_to_their_versions(world, stories):
    """A tool ran with its model's declared version, and with each argument that it was shown."""

    def matches(ran, shown):
        arguments = shown.input_schema["properties"].keys()
        return ran.version == shown.version and arguments <= ran.input_schema["properties"].keys()

    known = {version_of(t.definition).id: t.definition for each in world.releases for t in each}
    for event in (e for story in stories for e in story if e.type == "call_requested"):
        for ran in world.evidence.versions_by_call.get(event.call, ()):
            assert matches(ran, known[event.version]), f"{event} ran on {ran}"
            # A script's call, and a direct one at turn 0, come from no model.
            if event.turn and not event.parent:
                assert (
                    known[event.version] in world.evidence.shown_by_token[event.arguments["token"]]
                )


def only_accepted_calls_run(world, stories):
    """Only a cancel can still overtake a read whose turn is on its way to the fold."""
    requested = {e.call for story in stories for e in story if e.type == "call_requested"}
    cancelled = {s[0].run for s in stories if _has_ended(s) and s[-1].result.status == "cancelled"}
    for id in world.evidence.tokens_by_call.keys() - requested:
        assert run_of(id) in cancelled, f"{id} ran, though its turn was rejected"


def tenants_stay_apart(world):
    for prompt in world.evidence.prompts:
        said = (
            json.loads(each.text)
            for each in prompt.transcript[bool(prompt.summary) :]
            if isinstance(each, UserMessage)
        )
        assert len({plan.get("tenant") for plan in said}) == 1, "two tenants share a history"


def work_keeps_its_priority_and_pool(world, stories):
    assert all(world.pools.get(agent) == pool for agent, pool in world.evidence.pools)
    priorities = defaultdict(set)
    for story in stories:
        priorities[story[0].run].add(story[0].priority)
    for story in (story for story in stories if story[0].parent):
        assert story[0].priority in priorities[run_of(story[0].parent)], "it was not inherited"
    for partition, log in world.broker.logs.items():
        if partition.topic.startswith(("tool.", "model-requests")):
            for job in (json.loads(record.value) for record in log):
                known = priorities[run_of(job["id"])]
                assert job.get("priority") in known or not known, job


def usage_adds_up(world, stories):
    used = {story[0].run: story[-1].result.usage for story in stories if _has_ended(story)}
    for story in filter(_has_ended, stories):
        result = story[-1].result
        if result.status == "completed" and not world.weather.reorder:
            below = sum(used[c.child_run].input_tokens for c in result.calls if c.child_run)
            assert result.usage.input_tokens == result.turns + below


def _has_ended(story):
    return story[-1].type == "run_finished"


def events_tell_one_story(world, results):
    """Every owner of a partition, a frozen former one too, must say the same under each number.

    Returns the events of each run that was accepted.
    """
    events = list(_without_echoes_of_erased_runs(world))
    refusals = [e for e in events if e.type == "run_finished" and e.seq == 2 and _is_refusal(e)]
    # A refusal leaves no trace in the state, so it is told anew when the bus repeats its message.
    refused = {(event.run, event.stamp, event.at) for event in refusals}
    told = defaultdict(dict)
    for event in events:
        if position_of(event) and (event.run, event.stamp, event.at) not in refused:
            assert told[event.run, event.stamp].setdefault(position_of(event), event) == event
    stories = [[story[position] for position in sorted(story)] for story in told.values()]
    for story in stories:
        numbers = [event.seq for event in story if event.seq]
        assert numbers == list(range(1, len(numbers) + 1)), "a gap in a run's events"
        if _has_ended(story):
            finished = [event.report.id for event in story if event.type == "call_finished"]
            assert sorted(finished) == sorted(call.id for call in story[-1].result.calls)
    ends = [event.result for event in (*refusals, *(s[-1] for s in stories if _has_ended(s)))]
    assert all(result in ends for result in results), "a caller got a result that nobody gave"
    return stories


def _without_echoes_of_erased_runs(world):
    """A replay may repeat a result after its stored reports were erased, and so without them."""
    erased_at = {}
    for record in world.broker.records("history"):
        if record.value is None:
            erased_at.setdefault(conversation_key(record.key), record.at)
    results = {}
    for record in world.broker.records("events"):
        for event in read_events(record.value):
            if event.type == "run_finished":
                first = results.setdefault((event.run, event.stamp, event.at), event.result)
                later = first.calls[len(first.calls) - len(event.result.calls) :]
                is_erased = record.at > erased_at.get(conversation_key(event.run), float("inf"))
                if is_erased and first != event.result == first.model_copy(update={"calls": later}):
                    continue
            yield event


def _is_refusal(finished):
    return finished.result.reason in REFUSALS and not finished.result.turns


def snapshots_match_the_log(world):
    """A restore at any moment must give what folding the whole inbox gives."""
    for partition, log in world.broker.logs.items():
        if partition.topic != "inbox":
            continue
        history = _fold_whole(partition, log)
        index, bases = SnapshotIndex(), {}
        for written in world.broker.logs[partition._replace(topic="snapshots")]:
            name, _, offset = written.key.partition("@")
            if written.value and not offset:
                bases[name] = written.value
            elif written.value and name != CHECKPOINT:
                patch = as_patch(written.value)
                whole = patch.apply(bases[patch.base]) if patch else written.value
                # A snapshot is also written when held work is sent, which changes no state.
                state = history[name][max(at for at in history[name] if at <= int(offset))]
                assert whole == encode_snapshot(state, json.loads(whole).get("held", ()))
                assert len(whole) <= size.MAX_CONVERSATION_BYTES + size.MARGIN_BYTES
            index.add(written.key, written.value, written.at)
            _check_restorable(latest := index.latest(), history)
            for patch in filter(None, (as_patch(stored.value) for stored in latest.values())):
                assert patch.base in index.bases, "a snapshot has lost its base"


def _fold_whole(partition, log):
    """Each conversation's states, by the offsets of the records that led to them."""
    states, history, legacy, stores_blobs, switches = {}, defaultdict(dict), True, False, Switches()
    for delivery in log:
        records = [record := read_inbox(delivery.value)]
        if record.kind == "takeover":
            legacy, stores_blobs = False, stores_blobs or record.stores_blobs
            continue
        if record.kind == "switch":
            if switches.is_outdated(record):
                continue
            switches = switches.with_switch(record, delivery.at)
            records = [
                each for s in filter(None, states.values()) for each in inputs_for(s, record)
            ]
        rules = (legacy, stores_blobs, switches, len(delivery.value))
        place = Place(partition.number, delivery.offset, delivery.at, *rules)
        for record in records:
            before = states.get(key := conversation_key(record.id))
            states[key], commands = step(before, record, place)
            if states[key] is not before:
                history[key][delivery.offset] = states[key]
            _check_nothing_paused_starts(states[key], commands, switches)
    return history


def _check_nothing_paused_starts(state, commands, switches):
    for command in commands:
        if getattr(command, "type", None) == "call_started":
            assert not switches.pause_of("tool", state.run.calls[command.call].plan.tool)
        elif getattr(command, "type", None) == "turn_started":
            assert not switches.pause_of("agent", state.run.message.agent.name)


def _check_restorable(latest, history):
    checkpoint = latest[CHECKPOINT].position if CHECKPOINT in latest else 0
    for key, versions in history.items():
        needed = max((offset for offset in versions if offset < checkpoint), default=None)
        if needed is not None and (key in latest or versions[needed] is not None):
            assert key in latest and latest[key].position >= needed, (
                "a checkpoint passed a snapshot"
            )
