"""Sends requests to either OpenAI API through its SDK, as plain JSON to keep unknown fields."""

import time
from collections.abc import Callable, Mapping
from typing import Protocol, cast
from urllib.parse import parse_qsl

from openai import APIConnectionError, APIError, APIStatusError, AsyncOpenAI, AsyncStream

from toolbus.providers.account import Account
from toolbus.providers.failures import Failure, connection_lost, retry_after
from toolbus.wire.base import JsonObject

ErrorReader = Callable[[int | None, object, float | None], Failure]


class StreamAssembler(Protocol):
    def add(self, event: JsonObject, /) -> None: ...

    def finish(self) -> JsonObject: ...


class OpenAIEndpoint:
    def __init__(self, account: Account, path: str, read_error: ErrorReader) -> None:
        # Azure wants its API version in the query, and the SDK would append the path to that.
        url, _, query = account.url.partition("?")
        self._client = AsyncOpenAI(
            api_key=account.key, base_url=url, default_query=dict(parse_qsl(query)), max_retries=0
        )
        self._path, self._read_error = path, read_error

    async def post(
        self, body: JsonObject, headers: Mapping[str, str], assembler: StreamAssembler
    ) -> JsonObject:
        """Return the response's body. If it is streamed, `assembler` joins its events."""
        try:
            if not body.get("stream"):
                answer = await self._client.post(
                    self._path, body=body, cast_to=object, options={"headers": headers}
                )
                return cast(JsonObject, answer)
            async with await self._client.post(
                self._path,
                body=body,
                cast_to=object,
                options={"headers": headers},
                stream=True,
                stream_cls=AsyncStream[object],
            ) as events:
                async for event in events:
                    assembler.add(cast(JsonObject, event))
            return assembler.finish()
        except APIStatusError as error:
            wait = retry_after(error.response.headers, time.time())
            raise self._read_error(error.status_code, error.body, wait) from None
        except APIConnectionError as error:
            raise connection_lost(error) from None
        except APIError as error:
            raise self._read_error(None, error.body, None) from None

    async def close(self) -> None:
        await self._client.close()
