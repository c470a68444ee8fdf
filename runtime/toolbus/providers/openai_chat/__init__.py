"""Chat Completions, for OpenAI and the servers that copy it."""
