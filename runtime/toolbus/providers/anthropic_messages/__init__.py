"""The adapter for Anthropic's Messages API. Plain JSON keeps fields that the SDK does not know."""

import time
from functools import partial
from typing import cast

from anthropic import (
    APIConnectionError,
    APIStatusError,
    AsyncAnthropic,
    AsyncAnthropicBedrock,
    AsyncAnthropicVertex,
    AsyncStream,
    Timeout,
)

from toolbus.providers.anthropic_messages.request import build_request
from toolbus.providers.anthropic_messages.response import read_error, read_response
from toolbus.providers.anthropic_messages.stream import MessageAssembler
from toolbus.providers.anthropic_messages.thinking import hash_prefix, is_thinking, refuses_thinking
from toolbus.providers.base import Completion, Prompt
from toolbus.providers.failures import (
    SILENT_SECONDS,
    Failure,
    connection_lost,
    explained,
    retry_after,
    timeout_for,
)
from toolbus.providers.registry import Account
from toolbus.providers.requests import encoded
from toolbus.providers.transport import use_aiohttp
from toolbus.wire.base import JsonObject

# This API sends pings while its model thinks, so its SDK waits less for a stream.
SILENT_STREAM_SECONDS = 300.0


class Adapter:
    def __init__(
        self, account: Account, cloud: AsyncAnthropicBedrock | AsyncAnthropicVertex | None = None
    ) -> None:
        self._account = account
        self._in_cloud = cloud is not None
        self._build_request = partial(build_request, in_cloud=self._in_cloud)
        self._client = cloud or AsyncAnthropic(
            api_key=account.key, base_url=account.url, max_retries=0
        )
        use_aiohttp(self._client._client)
        if account.has_own_url:
            # The SDK has read these from the environment, and has no option against that.
            self._client._custom_headers = {}

    async def complete(self, prompt: Prompt) -> Completion:
        body = self._build_request(prompt)
        with explained(prompt, self._account):
            try:
                return await self._ask(body, prompt, restarts_thinking=False)
            except Failure as failure:
                if not refuses_thinking(failure):
                    raise
            # Not every cause can be foreseen: the key may now be another account's, for example.
            body = self._build_request(prompt, with_thinking=False)
            return await self._ask(body, prompt, restarts_thinking=True)

    async def _ask(
        self, body: JsonObject, prompt: Prompt, *, restarts_thinking: bool
    ) -> Completion:
        timeout = timeout_for(prompt, SILENT_STREAM_SECONDS if prompt.stream else SILENT_SECONDS)
        try:
            message = await self._post(body, prompt, timeout)
        except APIStatusError as error:
            status = None if error.response.is_success else error.status_code
            wait = retry_after(error.response.headers, time.time())
            raise read_error(status, error.body, wait) from None
        except APIConnectionError as error:
            raise connection_lost(error, timeout) from None
        # Only thinking is bound to the prefix, and hashing that takes as long as sending it.
        bound_to = hash_prefix(body) if any(map(is_thinking, message["content"])) else ""
        return read_response(message, prompt.model, bound_to, restarts_thinking=restarts_thinking)

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, body: JsonObject, prompt: Prompt, timeout: Timeout) -> JsonObject:
        answer = await self._client.post(
            "/v1/messages",
            # A cloud's client moves fields between the body and the path, so it must read them.
            body=body if self._in_cloud else None,
            content=None if self._in_cloud else encoded(body),
            cast_to=object,
            options={"headers": prompt.model.headers, "timeout": timeout},
            stream=bool(body.get("stream")),
            stream_cls=AsyncStream[object],
        )
        if not isinstance(answer, AsyncStream):
            return cast(JsonObject, answer)
        assembler = MessageAssembler(prompt.on_text)
        async with answer as events:
            async for event in events:
                assembler.add(event)
        return assembler.finish()
