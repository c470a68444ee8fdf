"""Gemini's generateContent API, over plain HTTP."""
