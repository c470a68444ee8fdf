"""What a user writes to define an agent."""

from toolbus.agent.agent import Agent, scripted_models, spec_of, tool_objects
from toolbus.agent.model import Model

__all__ = ["Agent", "Model", "scripted_models", "spec_of", "tool_objects"]
