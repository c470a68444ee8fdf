"""OpenAI's Responses API, with nothing stored at OpenAI."""
