"""The events that `handle.events()` and `client.events()` give, for `isinstance` and `match`."""

from toolbus.wire.events import ApprovalClosed as ApprovalClosed
from toolbus.wire.events import ApprovalDecided as ApprovalDecided
from toolbus.wire.events import ApprovalRequested as ApprovalRequested
from toolbus.wire.events import CallDelegated as CallDelegated
from toolbus.wire.events import CallFinished as CallFinished
from toolbus.wire.events import CallProgress as CallProgress
from toolbus.wire.events import CallRequested as CallRequested
from toolbus.wire.events import CallRetrying as CallRetrying
from toolbus.wire.events import CallStarted as CallStarted
from toolbus.wire.events import CallUsage as CallUsage
from toolbus.wire.events import CompactionFailed as CompactionFailed
from toolbus.wire.events import ConversationDeleted as ConversationDeleted
from toolbus.wire.events import Event as Event
from toolbus.wire.events import HistoryCompacted as HistoryCompacted
from toolbus.wire.events import LateResult as LateResult
from toolbus.wire.events import RunFinished as RunFinished
from toolbus.wire.events import RunRepeated as RunRepeated
from toolbus.wire.events import RunSubmitted as RunSubmitted
from toolbus.wire.events import TextDelta as TextDelta
from toolbus.wire.events import TurnFinished as TurnFinished
from toolbus.wire.events import TurnRetrying as TurnRetrying
from toolbus.wire.events import TurnStarted as TurnStarted
