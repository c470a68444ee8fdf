"""Results that are too large for a model's context."""

from toolbus.blobs.store import Blobs, open_blobs

__all__ = ["Blobs", "open_blobs"]
