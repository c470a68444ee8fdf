"""An attachment in the forms that APIs take."""

import base64

from toolbus.wire.transcript import Attachment


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{attachment.data}"


def plain_text(attachment: Attachment) -> str:
    return base64.b64decode(attachment.data).decode(errors="replace")


def as_text(attachment: Attachment) -> str:
    """A text file written out, which also reaches the servers that take no files."""
    return f"\n\n[attached file: {attachment.name or 'unnamed'}]\n{plain_text(attachment)}\n\n"


def left_out(attachment: Attachment) -> str:
    name = attachment.name or "An attachment"
    return f"[{name} is left out, because this model takes no {attachment.media_type}.]"
