"""Sends requests to either OpenAI API through its SDK, as plain JSON to keep unknown fields."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol, TypeVar, cast
from urllib.parse import parse_qsl

from openai import APIConnectionError, APIError, APIStatusError, AsyncOpenAI, AsyncStream
from openai._streaming import ServerSentEvent

from toolbus.providers.base import Completion, Prompt
from toolbus.providers.failures import Failure, connection_lost, explained, retry_after, timeout_for
from toolbus.providers.registry import Account
from toolbus.providers.requests import encoded
from toolbus.providers.transport import use_aiohttp
from toolbus.wire.agents import ModelSpec
from toolbus.wire.base import JsonObject

T = TypeVar("T")


class StreamAssembler(Protocol):
    def add(self, event: JsonObject, /) -> None: ...

    def finish(self, *, is_done: bool) -> JsonObject:
        """`is_done` says whether the server ended the stream with `[DONE]`."""


class _Stream(AsyncStream[T]):
    """The SDK's stream ends in the same way at `[DONE]` as when the server just stops."""

    is_done = False

    async def _iter_events(self) -> AsyncIterator[ServerSentEvent]:
        events = cast(AsyncGenerator[ServerSentEvent, None], super()._iter_events())
        async with aclosing(events):
            async for event in events:
                self.is_done = event.data.startswith("[DONE]")
                yield event


@dataclass(eq=False)
class OpenAIAdapter:
    account: Account
    path: str
    build_request: Callable[[Prompt, str], JsonObject]
    assembler: Callable[[Callable[[str], None]], StreamAssembler]
    read_response: Callable[[JsonObject, ModelSpec], Completion]
    read_error: Callable[[int | None, object, float | None], Failure]

    def __post_init__(self) -> None:
        # Azure wants its API version in the query, and the SDK would append the path to that.
        url, _, query = self.account.url.partition("?")
        key = self.account.key
        self._client = AsyncOpenAI(
            api_key=key, base_url=url, default_query=dict(parse_qsl(query)), max_retries=0
        )
        use_aiohttp(self._client._client)
        if self.account.has_own_url:
            # The SDK has read these from the environment, and has no option against that.
            self._client.organization = self._client.project = None
            self._client._custom_headers = {}

    async def complete(self, prompt: Prompt) -> Completion:
        body = self.build_request(prompt, self.account.url)
        with explained(prompt, self.account):
            return self.read_response(await self._post(body, prompt), prompt.model)

    async def _post(self, body: JsonObject, prompt: Prompt) -> JsonObject:
        timeout = timeout_for(prompt)
        try:
            answer = await self._client.post(
                self.path,
                content=encoded(body),
                cast_to=object,
                options={"headers": prompt.model.headers, "timeout": timeout},
                stream=bool(body.get("stream")),
                stream_cls=_Stream[object],
            )
            if not isinstance(answer, _Stream):
                return cast(JsonObject, answer)
            assembler = self.assembler(prompt.on_text)
            async with answer as events:
                async for event in events:
                    assembler.add(event)
            return assembler.finish(is_done=answer.is_done)
        except APIStatusError as error:
            wait = retry_after(error.response.headers, time.time())
            raise self.read_error(error.status_code, error.body, wait) from None
        except APIConnectionError as error:
            raise connection_lost(error, timeout) from None
        except APIError as error:
            raise self.read_error(None, error.body, None) from None

    async def close(self) -> None:
        await self._client.close()
