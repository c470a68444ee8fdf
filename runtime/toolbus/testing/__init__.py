"""A scripted model, for testing an agent and its tools with no network."""

from toolbus.testing.scripted import ScriptedModel, Seen, SeenResult, call

__all__ = ["ScriptedModel", "Seen", "SeenResult", "call"]
