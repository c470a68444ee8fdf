"""Schemas for strict mode, in which a provider holds the model's output to a grammar.

A strict schema may allow more than the original, so what comes back is still validated.
"""
