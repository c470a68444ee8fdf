"""Schemas for strict mode, in which a provider holds the model's output to a grammar.

A strict schema may allow more than the original, so what comes back is still validated.
"""

from toolbus.providers.strict.dialects import anthropic_strict, openai_strict
from toolbus.providers.strict.nulls import without_filler_nulls

__all__ = ["anthropic_strict", "openai_strict", "without_filler_nulls"]
