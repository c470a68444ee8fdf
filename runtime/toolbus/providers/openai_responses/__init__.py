"""The adapter for OpenAI's Responses API. It stores nothing at OpenAI."""

from functools import partial

from toolbus.providers.openai_responses.request import build_request
from toolbus.providers.openai_responses.response import read_error, read_response
from toolbus.providers.openai_responses.stream import ResponseAssembler
from toolbus.providers.openai_sdk import OpenAIAdapter

Adapter = partial(
    OpenAIAdapter,
    path="/responses",
    build_request=lambda prompt, url: build_request(prompt),
    assembler=ResponseAssembler,
    read_response=read_response,
    read_error=read_error,
)
