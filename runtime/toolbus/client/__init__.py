"""Submitting runs and following them."""

from toolbus.client.client import Client
from toolbus.client.handle import RunHandle

__all__ = ["Client", "RunHandle"]
