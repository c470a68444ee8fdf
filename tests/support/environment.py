"""No test may reach a vendor, or pick up the developer's own deployment."""

import os


def outside_settings():
    prefixes = ("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "OTEL_", "TOOLBUS_")
    return [name for name in os.environ if name.startswith(prefixes)]
