"""The images and documents in what a tool returned."""

import base64

from toolbus.tools.secrets import scrub
from toolbus.wire.attachments import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, Attachment
from toolbus.wire.base import MIB

# Deeper than this, nobody is returning a picture; and a cycle must not be followed for ever.
_LEVELS = 3


def take_attachments(value: object) -> tuple[object, tuple[Attachment, ...]]:
    """The value with a label in the place of each attachment in its lists and dicts, and those."""
    if not isinstance(value, Attachment | dict | list | tuple):
        return value, ()
    taken: list[Attachment] = []

    def label(attachment: Attachment) -> str:
        name = attachment.name or attachment.media_type
        content = base64.b64decode(attachment.data).decode(errors="replace")
        if scrub(content) != content:
            return f"[{name} is left out, because it holds a secret.]"
        size = sum(len(each.data) for each in (*taken, attachment)) * 3 // 4
        if len(taken) == MAX_ATTACHMENTS or size > MAX_ATTACHED_BYTES:
            return (
                f"[{name} is left out: a result takes {MAX_ATTACHMENTS} attachments, of "
                f"{MAX_ATTACHED_BYTES // MIB} MiB together. Ask for fewer.]"
            )
        taken.append(attachment.model_copy(update={"name": attachment.name and scrub(name)}))
        return f"[attachment {len(taken)}: {name}]"

    def visit(item: object, levels: int) -> object:
        if isinstance(item, Attachment):
            return label(item)
        if levels and type(item) is dict:
            return {key: visit(each, levels - 1) for key, each in item.items()}
        if levels and isinstance(item, list | tuple) and type(item) in (list, tuple):
            return [visit(each, levels - 1) for each in item]
        return item

    return visit(value, _LEVELS), tuple(taken)
