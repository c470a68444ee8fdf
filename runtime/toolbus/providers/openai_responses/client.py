"""The exchange with the Responses API. Plain JSON keeps the fields that the SDK does not know."""

import time
from typing import cast

from openai import APIConnectionError, APIError, APIStatusError, AsyncOpenAI, AsyncStream

from toolbus.providers.account import Account
from toolbus.providers.base import Completion, Prompt
from toolbus.providers.failures import connection_lost, explained, retry_after
from toolbus.providers.openai_responses.errors import read_error
from toolbus.providers.openai_responses.request import build_request
from toolbus.providers.openai_responses.response import read_response
from toolbus.providers.openai_responses.stream import Assembly
from toolbus.wire.base import JsonObject

_PATH = "/responses"


class Adapter:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._client = AsyncOpenAI(api_key=account.key, base_url=account.url, max_retries=0)

    async def complete(self, prompt: Prompt) -> Completion:
        body = build_request(prompt)
        with explained(prompt.model, self._account):
            try:
                response = await (self._stream(body) if prompt.stream else self._post(body))
            except APIStatusError as error:
                wait = retry_after(error.response.headers, time.time())
                raise read_error(error.status_code, error.body, wait) from None
            except APIConnectionError as error:
                raise connection_lost(error) from None
            except APIError as error:
                raise read_error(None, error.body) from None
            return read_response(response, prompt.model)

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, body: JsonObject) -> JsonObject:
        return cast(JsonObject, await self._client.post(_PATH, body=body, cast_to=object))

    async def _stream(self, body: JsonObject) -> JsonObject:
        assembly = Assembly()
        async with await self._client.post(
            _PATH, body=body, cast_to=object, stream=True, stream_cls=AsyncStream[object]
        ) as events:
            async for event in events:
                assembly.add(cast(JsonObject, event))
        return assembly.finish()
