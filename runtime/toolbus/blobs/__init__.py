"""Blobs: bytes that never change, kept in a conversation's folder and erased with it."""

from toolbus.blobs.on_bus import BusBlobs as BusBlobs
from toolbus.blobs.store import Blobs as Blobs
from toolbus.blobs.store import open_blobs as open_blobs
