"""The adapter for Chat Completions, for OpenAI and the servers that copy its API."""

from toolbus.providers.account import Account
from toolbus.providers.base import Completion, Prompt
from toolbus.providers.failures import explained
from toolbus.providers.openai_chat.request import build_request
from toolbus.providers.openai_chat.response import read_error, read_response
from toolbus.providers.openai_chat.stream import ChunkAssembler
from toolbus.providers.openai_sdk import OpenAIEndpoint


class Adapter:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._endpoint = OpenAIEndpoint(account, "/chat/completions", read_error)

    async def complete(self, prompt: Prompt) -> Completion:
        body = build_request(prompt, self._account.url)
        with explained(prompt, self._account):
            assembler = ChunkAssembler(prompt.on_text)
            answer = await self._endpoint.post(body, prompt.model.headers, assembler)
            return read_response(answer, prompt.model)

    async def close(self) -> None:
        await self._endpoint.close()
