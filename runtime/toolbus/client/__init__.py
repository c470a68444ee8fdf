"""Submitting runs and following them."""

from toolbus.client.client import Client
from toolbus.client.entries import HistoryEntry, TurnPrompt
from toolbus.client.handle import RunHandle

__all__ = ["Client", "HistoryEntry", "RunHandle", "TurnPrompt"]
