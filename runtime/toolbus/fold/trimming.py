"""Taking out of a transcript what made a provider reject it, so that the conversation can go on.

Only entries that no model has answered change, which keeps earlier thinking blocks valid.
"""

from toolbus.fold.draft import Draft
from toolbus.wire.transcript import Bundle, CallOutput, Entry, Reply, UserMessage

KEPT_CHARS = 2000

# A broken image is a bad request. Anything large can overflow the context.
REJECTIONS = ("bad_request", "context_overflow")


def trim_rejected(draft: Draft, reason: str, kind: type[Bundle | UserMessage]) -> bool:
    """Trim the unanswered entries of that kind, and say whether anything was taken out."""
    state = draft.conversation
    entries: list[Entry] = list(state.transcript)
    for position, entry in reversed(list(enumerate(entries))):
        if isinstance(entry, Reply):
            break
        if isinstance(entry, kind):
            entries[position] = _trimmed(entry, reason)
    before, state.transcript = state.transcript, tuple(entries)
    return state.transcript != before


def _trimmed(entry: Bundle | UserMessage, reason: str) -> Entry:
    if isinstance(entry, Bundle):
        return Bundle(results=tuple(_trimmed_result(each, reason) for each in entry.results))
    text = _trimmed_text(entry.text, len(entry.attachments), reason)
    return entry.model_copy(update={"text": text, "attachments": ()})


def _trimmed_result(result: CallOutput, reason: str) -> CallOutput:
    content = _trimmed_text(result.content, len(result.attachments), reason)
    return result.model_copy(update={"content": content, "attachments": ()})


def _trimmed_text(text: str, attachments: int, reason: str) -> str:
    # The margin keeps a text that was cut, with its notes, from being cut again.
    if reason == "context_overflow" and len(text) > KEPT_CHARS + 500:
        text = (
            f"{text[:KEPT_CHARS]}\n[Cut here: all {len(text):,} characters did not fit into your "
            "context. Ask for less.]"
        )
    if attachments:
        text += "\n[What was attached here is left out, because the provider did not accept it.]"
    return text
