"""Each rule that keeps a promise, how to take it out, and the test that then fails.

`make mutate` takes them out one at a time, in a copy of the source.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "runtime" / "toolbus"


class Rule(NamedTuple):
    says: str
    file: str
    code: str
    without: str
    test: str


EXECUTOR, WORKER = "roles/executor/calls.py", "roles/model_worker/__init__.py"
CLAIMS, LOOP = "roles/claims.py", "roles/work_loop.py"
OWNER, STORE = "roles/aggregator/owner.py", "roles/aggregator/checkpoints.py"
FOLDING, TIMERS = "roles/aggregator/conversations.py", "roles/aggregator/timer_service.py"
SNAPSHOTS = "roles/aggregator/snapshots.py"
CALLS, RESULTS, FOLD = "fold/calls.py", "fold/results.py", "fold/step.py"
ANSWERS, BACKLOG = "fold/answers.py", "roles/aggregator/backlog.py"
EVERYWHERE = "**/*.py"

# fmt: off
RULES = [
    Rule("An executor hands back a call for another version", EXECUTOR,
         "not (tool and serves(tool.definition, call.version))", "not tool",
         "test_calls_that_a_rebalance_gives_to_another_version_are_handed_back"),
    Rule("A call that is handed back keeps its deadline", "fold/versions.py",
         "    call.first_due = first_due\n", "    call.first_due = None\n",
         "test_a_call_that_is_handed_back_keeps_its_first_deadline"),
    Rule("A claim must name its version", "fold/versions.py",
         "return bool(call.plan.version) and", "return False and",
         "test_a_claim_that_names_no_version_is_refused_and_its_call_is_sent_again"),
    Rule("An approval is for one version", CALLS,
         "elif call.approved and call.version not in", "elif False and call.version not in",
         "test_an_approval_is_asked_for_again_if_even_the_wording_has_changed"),
    Rule("An unknown release retires nothing", "namespace/releases.py",
         "all(each.label in releases for each in replicas)", "True",
         "test_a_replica_whose_release_is_not_known_retires_and_overwrites_nothing"),
    Rule("No call of a paused tool stays queued", FOLD,
         "        calls.close_if_paused(draft, call)\n", "        pass\n",
         "test_a_pause_answers_queued_calls_at_once_and_they_never_run"),
    Rule("An executor refuses a paused read", EXECUTOR,
         "if await self._is_paused(tool):", "if False:",
         "test_new_reads_and_writes_of_a_paused_tool_do_not_run_even_after_a_restart"),
    Rule("An executor asks about a call from before a switch", EXECUTOR,
         "switched.at if switched else None", "None",
         "test_a_pause_answers_queued_calls_at_once_and_they_never_run"),
    Rule("A pause is kept in the checkpoint", FOLDING,
         "checkpoints.latest.switches", "Checkpoint().switches",
         "test_the_next_aggregator_knows_of_a_pause_with_no_executor_to_tell_it"),
    Rule("A repeated order does not count", FOLDING,
         "if self._switches.is_outdated(order):", "if False:",
         "test_a_repeat_of_a_pause_does_not_undo_its_resume"),
    Rule("A decision that meets an open edit is kept", ANSWERS,
         "if call.edit and not (call.next_decision", "if False and not (call.next_decision",
         "test_a_denial_that_meets_an_open_edit_counts_if_that_is_refused"),
    Rule("Model calls are claimed", WORKER,
         "if not await claim.request(reads_views=True, pool=pool):", "if False:",
         "test_model_calls_writes_and_gated_calls_are_claimed_and_reads_just_run"),
    Rule("Writes are claimed", "wire/tools.py",
         'self.effect != "read" or self.approval', "self.approval",
         "test_a_write_delivered_three_times_runs_once"),
    Rule("A read that needs approval is claimed", "wire/tools.py",
         'self.effect != "read" or self.approval', 'self.effect != "read"',
         "test_model_calls_writes_and_gated_calls_are_claimed_and_reads_just_run"),
    Rule("Reads just run", EXECUTOR,
         "= call.claim or policy.needs_claim", "= True",
         "test_model_calls_writes_and_gated_calls_are_claimed_and_reads_just_run"),
    Rule("A worker claims when the catalog says so", EXECUTOR,
         "call.claim or policy", "policy",
         "test_a_call_is_claimed_when_only_the_catalog_thinks_it_a_write"),
    Rule("A nonce is drawn for each delivery", CLAIMS,
         "secrets.token_hex(12)", "job.id",
         "test_a_write_delivered_to_two_replicas_runs_once"),
    Rule("The signals position is fixed before claiming", CLAIMS,
         "        self._follower = self.bus.follow({self._partition: end}, self._read)",
         "        self._follower = self.bus.follow({self._partition: end + 1}, self._read)",
         "test_a_worker_hears_a_grant_that_comes_before_its_first_fetch"),
    Rule("A worker runs only on a grant", CLAIMS,
         'if signal.verdict == "granted":', "if True:",
         "test_a_write_delivered_three_times_runs_once"),
    Rule("A worker that gives up forgets its nonce", CLAIMS,
         "await self.report(Release)\n            return False",
         "await self.report(Release)\n            await self._wait_for_news(60)\n"
         "            return self._granted",
         "test_a_worker_that_gives_up_on_a_claim_frees_the_call_and_ignores_the_late_grant"),
    Rule("A worker that gives up says so", CLAIMS,
         "            await self.report(Release)\n", "",
         "test_a_worker_that_gives_up_on_a_claim_frees_the_call_and_ignores_the_late_grant"),
    Rule("A release frees the call", CALLS,
         "if call.is_granted_to(release.nonce):", "if False:",
         "test_a_release_frees_a_write_and_voids_the_old_claim"),
    Rule("One claim on a call is granted at a time", CALLS,
         "not call.is_queued(claim.attempt) or ", "",
         "test_one_claim_at_a_time_is_granted_and_every_claim_is_answered"),
    Rule("One claim on a model call is granted at a time", "fold/turns.py",
         "if not work.is_queued(claim.attempt):", "if False:",
         "test_a_model_call_is_granted_to_one_worker"),
    Rule("A write is granted once", CALLS,
         "if call.is_repeatable and call.lapses", "if call.lapses",
         "test_a_write_whose_lease_lapses_is_unknown_and_never_granted_again"),
    Rule("The stricter view of a tool wins", CALLS,
         "if claim.policy:", "if False:",
         "test_the_stricter_view_of_a_tool_wins"),
    Rule("Every claim is answered", FOLD,
         'draft.answer(record, "refused")', "pass",
         "test_one_claim_at_a_time_is_granted_and_every_claim_is_answered"),
    Rule("A claim is parked for approval", CALLS,
         "elif needs_approval and not", "elif False and not",
         "test_either_the_catalog_or_the_executor_can_require_approval"),
    Rule("An approved call is sent again", CALLS,
         "route:\n        send_again(draft, call)", "route:\n        _enqueue(draft, call)",
         "test_two_gated_calls_and_a_free_one_make_one_bundle"),
    Rule("Only the approved arguments run", CALLS,
         " or claim.arguments != call.arguments", "",
         "test_only_the_approved_arguments_are_granted"),
    Rule("Only the granted nonce answers a write", RESULTS,
         'return call.is_queued(report.attempt) and outcome in ("invalid", "refused")',
         "return True",
         "test_after_a_writes_grant_only_its_nonce_can_answer"),
    Rule("Anything else closes a granted write as unknown", RESULTS,
         "else may_have_written(call)", "else False",
         "test_cancel_closes_every_call_stops_its_workers_and_leaves_the_conversation_usable"),
    Rule("A late result goes to events", FOLD,
         "results.on_late_result(draft, record)", "pass",
         "test_a_late_result_is_reported_and_reopens_nothing"),
    Rule("A late result reopens nothing", "fold/draft.py",
         "if call is None or call.output:", "if call is None:",
         "test_results_make_one_bundle_in_call_order_however_they_arrive"),
    Rule("A write's ToolError is an error", CALLS,
         "changed_nothing=True", "changed_nothing=False",
         "test_only_a_writes_own_refusal_counts_as_a_failure"),
    Rule("A write's other exceptions are unknown", EXECUTOR,
         '"crashed", cause', '"error", cause',
         "test_a_write_that_happened_is_never_reported_as_failed"),
    Rule("A failure after a write does not hide it", "roles/executor/outputs.py",
         'if tool.policy.effect == "read":', "if True:",
         "test_a_write_that_happened_is_never_reported_as_failed"),
    Rule("Work that lasts renews its lease", CLAIMS,
         "started + RENEW_SECONDS, started", "started + 1e9, started",
         "test_work_goes_on_through_a_rebalance_and_is_not_repeated"),
    Rule("A lapsed read is retried", CALLS,
         "and call.lapses < MAX_LAPSES", "and False",
         "test_a_lasting_read_is_retried_when_its_lease_lapses_even_with_no_retries"),
    Rule("The aggregator publishes a lost worker's calls", "fold/turns.py",
         "calls.publish(draft, call)", "pass",
         "test_the_aggregator_publishes_the_calls_of_a_worker_that_died_after_its_turn"),
    Rule("A lapse takes two timers", FOLD,
         "if not work.silent:", "if False:",
         "test_an_outage_lapses_no_live_worker"),
    Rule("A second timer that comes late gives one more wait", FOLD,
         "elif is_late and not", "elif False and not",
         "test_a_second_timer_that_an_outage_held_up_gives_the_worker_one_more_wait"),
    Rule("A renewal voids the first timer", "fold/state.py",
         "self.silent, self.second_timer_by = False, None", "pass",
         "test_a_lapse_takes_two_timers_with_no_renewal_between"),
    Rule("A turn is acknowledged before its calls go", WORKER,
         "await claim.post(turn)", "claim.post(turn)",
         "test_a_turn_is_in_the_inbox_before_its_calls_are_published"),
    Rule("An offset waits until the inbox knows", LOOP,
         "            await self._handle(job, entry)\n",
         "            entry.mark_handled()\n            await self._handle(job, entry)\n",
         "test_an_offset_is_committed_once_the_inbox_knows_so_lag_means_queued_work"),
    Rule("A lease lets the offset go, so lag is queued work", CLAIMS,
         "if not ack.cancelled() and ack.exception() is None:", "if False:",
         "test_an_offset_is_committed_once_the_inbox_knows_so_lag_means_queued_work"),
    Rule("Records finish in any order, and commit in order", LOOP,
         "self._handled.add(offset)", "self._handled.update(range(offset + 1))",
         "test_a_quick_call_does_not_commit_a_slower_one_before_it"),
    Rule("Back-pressure pauses", LOOP,
         "        self._pause_if_full(topic, queue)\n", "",
         "test_a_full_lane_pauses_its_topic_and_no_other"),
    Rule("A busy member stays in its group", "bus/kafka/consumers.py",
         'max_poll_interval_ms=float("inf")', "max_poll_interval_ms=300_000",
         "test_a_member_stays_in_its_group_though_aiokafka_sees_no_poll"),
    Rule("Work goes on through a rebalance", LOOP,
         "    async def revoked(self) -> None:\n",
         "    async def revoked(self) -> None:\n        [task.cancel() for task in self._tasks]\n",
         "test_work_goes_on_through_a_rebalance_and_is_not_repeated"),
    Rule("SIGTERM drains", LOOP,
         "timeout=drain_seconds", "timeout=0",
         "test_sigterm_leaves_the_group_at_once_and_finishes_running_work"),
    Rule("SIGTERM leaves the group first", LOOP,
         "            self._is_closed = True\n",
         "            await asyncio.wait(list(self._tasks))\n",
         "test_sigterm_leaves_the_group_at_once_and_finishes_running_work"),
    Rule("Queued work is never retried", FOLD,
         "calls.on_queue_timeout(draft, work)", "calls.send_again(draft, work)",
         "test_queued_work_is_never_retried"),
    Rule("An attempt's clock starts when it starts", CALLS,
         "max(call.policy.queue_timeout,", "max(call.policy.timeout,",
         "test_a_long_wait_in_the_queue_is_neither_retried_nor_timed_out"),
    Rule("Commands are acknowledged before snapshots", OWNER,
         "await self._outbox.flush()", "pass",
         "test_no_snapshot_is_written_until_its_commands_are_acknowledged"),
    Rule("Snapshots are acknowledged before the offset", STORE,
         "            await ack\n        except",
         "            pass\n        except",
         "test_snapshots_come_first_then_the_offset_then_tombstones_for_lower_keys"),
    Rule("Tombstones follow their successor", STORE,
         "await self._send(CHECKPOINT", "self._send(CHECKPOINT",
         "test_snapshots_come_first_then_the_offset_then_tombstones_for_lower_keys"),
    Rule("The highest version wins", SNAPSHOTS,
         "versions[max(versions)]", "versions[list(versions)[-1]]",
         "test_what_a_former_owner_writes_late_overwrites_nothing"),
    Rule("Only lower keys are tombstoned", SNAPSHOTS,
         "sorted(versions)[:-1]", "list(versions)[:-1]",
         "test_what_a_former_owner_writes_late_overwrites_nothing"),
    Rule("Compaction lags behind a restore", "wire/topics.py",
         '"min.compaction.lag.ms": str(HOUR * 1000)', '"min.compaction.lag.ms": "0"',
         "test_compaction_lags_far_behind_the_longest_restore"),
    Rule("A restore uses a checkpoint whose snapshots it read", OWNER,
         "        await shared.losses.sync()\n",
         "        await shared.losses.sync()\n        self._conversations.skip_to("
         '(await self._bus.committed("aggregator")).get(self._partition, 0))\n',
         "test_a_restore_takes_its_offset_from_the_snapshots_it_read_and_not_from_the_group"),
    Rule("A restore skips what a snapshot covers", FOLDING,
         "if self._checkpoints.covers(conversation_key(record.id), place.position):", "if False:",
         "test_a_snapshot_ahead_of_the_checkpoint_is_not_folded_into_again"),
    Rule("A restore sends the tail's commands again", OWNER,
         "+= self._fold_one(record)",
         "+= self._fold_one(record) * (__import__('time').time() - record.at < 2)",
         "test_no_snapshot_is_written_until_its_commands_are_acknowledged"),
    Rule("Readers drop repeats by number", "runs/feed.py",
         "if self._is_new(event) and", "if",
         "test_the_tail_is_sent_again_and_readers_drop_the_repeats"),
    Rule("A restore arms every timer", TIMERS,
         "for key in self._conversations:", "for key in ():",
         "test_a_restore_arms_every_timer"),
    Rule("Kept state resumes from its own offset", OWNER,
         "self._subscription.seek(self._partition, self._conversations.offset - overlap)", "pass",
         "test_state_kept_through_a_rebalance_resumes_from_its_own_offset"),
    Rule("A conversation never expires during a run", "fold/timers.py",
         "    if run.parked_since is None:",
         "    needed[Timer(state.key, int(state.expires_at * 1000))] = DueTime(state.expires_at)\n"
         "    if run.parked_since is None:",
         "test_a_conversation_expires_by_a_timer_and_never_during_a_run"),
    Rule("An empty snapshot is kept for long", SNAPSHOTS,
         "KEEP_EMPTY_SNAPSHOTS = DAY", "KEEP_EMPTY_SNAPSHOTS = 0",
         "test_an_expired_conversation_is_not_revived_by_an_old_snapshot"),
    Rule("Retention past the checkpoint pauses the partition", OWNER,
         "if start <= offset:", "if True:",
         "test_a_partition_whose_records_are_gone_waits_for_an_operator"),
    Rule("A newer version pauses the aggregator", OWNER,
         "            self._halt(str(error))\n",
         "            self._conversations.pass_record(delivery)\n",
         "test_what_a_restore_or_the_fold_cannot_read_yet_pauses_the_partition"),
    Rule("A newer version pauses a worker", "wire/base.py",
         "if version > FORMAT_VERSION:", "if False:",
         "test_a_record_of_a_newer_format_pauses_its_partition_and_rubbish_does_not"),
    Rule("A command that can never be sent becomes a failure", "roles/aggregator/outbox.py",
         "if if_refused:", "if False:",
         "test_a_command_that_can_never_be_sent_fails_its_run_and_no_other"),
    Rule("A conversation's size is capped", FOLD,
         "if growth <= 0 or excess <= 0 or place.legacy:", "if True:",
         "test_a_conversation_is_stopped_before_any_record_about_it_is_too_large"),
    Rule("A snapshot that is refused ends its conversation alone", OWNER,
         "await self._shared.namespace.post(abort)", "pass",
         "test_a_record_that_a_topic_finds_too_large_ends_its_conversation_alone"),
    Rule("A run's stamp is in the ids of its calls", "wire/ids.py",
         '-{stamp}-{turn}" if stamp else', '-{turn}" if stamp else',
         "test_a_run_id_that_comes_again_has_calls_with_new_ids"),
    Rule("What version 1 may have folded keeps its ids", "fold/runs.py",
         "0 if draft.place.legacy else message.stamp", "message.stamp",
         "test_records_that_version_1_may_have_folded_keep_their_ids"),
    Rule("A refused message changes nothing", "fold/runs.py",
         "report_end(draft, announce(draft, message), refusal)\n",
         "return conclude(draft, announce(draft, message), refusal)\n",
         "test_a_refused_message_changes_nothing"),
    Rule("A redelivered call is asked about first", CLAIMS,
         "if self._entry.may_be_repeat or job.workers_lost:", "if False:",
         "test_a_call_that_kills_its_executor_is_given_up_and_its_neighbours_are_not"),
    Rule("Only one suspect runs at a time", LOOP,
         "may_start_suspect=self._suspect is None", "may_start_suspect=True",
         "test_a_call_that_kills_its_executor_is_given_up_and_its_neighbours_are_not"),
    Rule("Any granted attempt of an idempotent write may succeed", RESULTS,
         'if outcome == "ok" and report.nonce in call.granted and', "if False and",
         "test_any_granted_attempt_of_an_idempotent_write_may_succeed"),
    Rule("Leases are renewed from a thread of their own", "cli/roles.py",
         "on_own_thread(service) if runs_app else service()", "service()",
         "test_a_tool_that_blocks_for_longer_than_a_lease_harms_no_call"),
    Rule("The last record is checked after a reconnection", FOLDING,
         "return is_last and", "return False and",
         "test_a_running_aggregator_notices_a_rollback_and_keeps_what_it_remembers"),
    Rule("After a loss, an open write may have run", "fold/aborts.py",
         "call.in_doubt = bool(", "_ = bool(",
         "test_a_declared_loss_fails_every_open_run_once"),
    Rule("Timers go by the bus's clock", TIMERS,
         "due.at - (self.now or 0)", "due.at - __import__('time').time()",
         "test_a_wrong_clock_neither_hurries_nor_delays_anything"),
    Rule("A worker publishes only the calls of a turn that will be accepted", WORKER,
         "if claim.may_have_lapsed or not _is_small(turn):", "if False:",
         "test_no_read_runs_for_the_turn_of_a_worker_that_had_been_given_up"),
    Rule("A request waits for the blobs that it names", "roles/aggregator/references.py",
         "key in self._storing and", "False and",
         "test_no_request_or_snapshot_names_a_blob_before_it_is_stored"),
    Rule("A sweep spares a folder whose time has not come", "roles/aggregator/erasure.py",
         "folder in reported or", "True or",
         "test_a_sweep_erases_what_nobody_reported_and_spares_the_rest"),
    Rule("A sweep spares a conversation that exists", "roles/aggregator/erasure.py",
         "if owner and owner.folder == folder:", "if False:",
         "test_a_sweep_erases_what_nobody_reported_and_spares_the_rest"),
    Rule("A sweep spares a folder until its end is checkpointed", FOLDING,
         " and conversation_key(folder) not in self.changed_at", "",
         "test_a_sweep_spares_a_deleted_conversation_until_its_run_has_been_reported"),
    Rule("A question is answered only for its tenant", "fold/questions.py",
         " and tenant in (None, state.tenant)", "",
         "test_another_tenant_can_neither_read_nor_fork"),
    Rule("A worker that cannot read a view is sent it whole", "fold/turns.py",
         "if not (claim.reads_views or work.whole) and", "if False and",
         "test_a_rolling_upgrade_under_load_loses_no_run_and_repeats_no_write"),
    Rule("A resolution that comes while its tool runs is kept", ANSWERS,
         "        call.resolution = resolution\n        draft.tell", "        draft.tell",
         "test_an_answer_that_comes_before_the_pending_is_kept"),
    Rule("Whoever answers too late is told", ANSWERS,
         'answer.nonce, refusal="late")', "answer.nonce)",
         "test_the_first_answer_counts_and_the_others_are_told_so"),
    Rule("A write's job may have happened", RESULTS,
         " or call.job or call.is_parked_for", " or call.is_parked_for",
         "test_a_cancel_leaves_a_write_unknown_and_its_answer_is_still_reported"),
    Rule("An edit is screened", ANSWERS,
         "    if plan.answer:", "    if False:",
         "test_an_edit_that_is_refused_leaves_the_approval_as_it_was"),
    Rule("An edit that its executor refuses is parked again", CALLS,
         '"refused" if call.edit:', '"refused" if False:',
         "test_an_edit_that_is_refused_leaves_the_approval_as_it_was"),
    Rule("A steering message gains no tools", "fold/steering.py",
         " and allowed in (None, running)", "",
         "test_a_message_with_fewer_tools_does_not_join_a_run_that_has_more"),
    Rule("The lower limits hold after a hand-off", "fold/handoffs.py",
         "limits = _lower_of(old.limits, agent.limits)", "limits = agent.limits",
         "test_two_agents_cannot_pass_a_user_back_and_forth"),
    Rule("Held work is listed in its snapshot", OWNER,
         "self.backlog.held_in(key) for", "() for",
         "test_the_next_owner_sends_what_was_held_and_nothing_that_is_queued"),
    Rule("Sending held work calls for a snapshot", FOLDING,
         "self.changed_at[key] = last", "pass",
         "test_the_next_owner_sends_what_was_held_and_nothing_that_is_queued"),
    Rule("A crowded tool's calls pass through the aggregator", OWNER,
         "if backlog.is_crowded_with_calls(now):", "if False:",
         "test_a_call_does_not_wait_behind_a_batch_on_the_same_tool"),
    Rule("A batch's turns wait for its held calls", BACKLOG,
         "self._held_calls[share] >= self._window", "False",
         "test_a_slow_tool_slows_its_batch_and_does_not_time_its_calls_out"),
    Rule("Work that was sent long ago leaves its window", BACKLOG,
         "PATIENCE_SECONDS\n        ):", "1e12\n        ):",
         "test_requests_that_a_topic_has_lost_do_not_block_their_line"),
    Rule("Quick reads widen their window", BACKLOG,
         "self.window + len(self.widened_until)", "self.window",
         "test_a_window_does_not_limit_how_many_quick_reads_run"),
    Rule("A snapshot of version 1 is migrated", SNAPSHOTS,
         'call["child_link"] = call.pop("delegation", None)', "pass",
         "test_a_rolling_upgrade_under_load_loses_no_run_and_repeats_no_write"),
    Rule("A stored field keeps its name", EVERYWHERE,
         "in_doubt", "is_uncertain",
         "test_a_rolling_upgrade_under_load_loses_no_run_and_repeats_no_write"),
]
# fmt: on


def file_of(test):
    (found,) = (
        path
        for path in (ROOT / "tests").rglob("test_*.py")
        if f"def {test}(" in path.read_text(encoding="utf-8")
    )
    return found


def is_stale(rule):
    """A rule whose code has changed would take out nothing, or the wrong thing."""
    found = sum(file.read_text().count(rule.code) for file in SOURCE.glob(rule.file))
    return not (found == 1 or (found and rule.file == EVERYWHERE)) or not file_of(rule.test)


def is_missed(rule):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(SOURCE, Path(scratch, "toolbus"))
        for file in copy.glob(rule.file):
            file.write_text(changed := file.read_text().replace(rule.code, rule.without))
            compile(changed, file.name, "exec")
        pytest = [sys.executable, "-m", "pytest", "-xq", f"{file_of(rule.test)}::{rule.test}"]
        ran = subprocess.run(
            pytest, cwd=ROOT, env=os.environ | {"PYTHONPATH": scratch}, capture_output=True
        )
    # 1 means that a test ran and failed.
    missed = ran.returncode != 1
    print("MISSED " if missed else "noticed", rule.says, flush=True)
    return missed


if __name__ == "__main__":
    chosen = [rule for rule in RULES if all(word in rule.says for word in sys.argv[1:])]
    if stale := [rule.says for rule in chosen if is_stale(rule)]:
        sys.exit("These rules no longer point at their code:\n" + "\n".join(stale))
    with ThreadPool() as pool:
        missed = sum(pool.map(is_missed, chosen, chunksize=1))
    print(f"{len(chosen) - missed} of {len(chosen)} rules have a test that fails without them")
    sys.exit(bool(missed))
