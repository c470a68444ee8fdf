"""The adapter for Chat Completions, for OpenAI and the servers that copy its API."""

from functools import partial

from toolbus.providers.openai_chat.request import build_request
from toolbus.providers.openai_chat.response import read_error, read_response
from toolbus.providers.openai_chat.stream import ChunkAssembler
from toolbus.providers.openai_sdk import OpenAIAdapter

Adapter = partial(
    OpenAIAdapter,
    path="/chat/completions",
    build_request=build_request,
    assembler=ChunkAssembler,
    read_response=read_response,
    read_error=read_error,
)
