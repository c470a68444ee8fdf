"""The adapter for Gemini's generateContent API, over plain HTTP."""

import json
import time
from contextlib import suppress

import httpx2

from toolbus.providers.base import Completion, Prompt
from toolbus.providers.failures import connection_lost, explained, retry_after, timeout_for
from toolbus.providers.gemini.request import build_request, endpoint
from toolbus.providers.gemini.response import AnswerAssembler, read_error, read_response
from toolbus.providers.registry import Account
from toolbus.providers.replies import TextFeed
from toolbus.providers.requests import encoded
from toolbus.providers.transport import new_client
from toolbus.wire.base import JsonObject
from toolbus.wire.topics import MAX_RECORD_BYTES

# The most requests to make for one reply, when Gemini asks to continue it.
MAX_REQUESTS = 8


class Adapter:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._client = new_client({"x-goog-api-key": account.key} if account.key else {})

    async def complete(self, prompt: Prompt) -> Completion:
        body = build_request(prompt, self._account.url)
        answer, feed = AnswerAssembler(), TextFeed(prompt.on_text)
        with explained(prompt, self._account):
            for _ in range(MAX_REQUESTS):
                try:
                    await self._post(prompt, body, answer, feed)
                except httpx2.RequestError as error:
                    raise connection_lost(error, timeout_for(prompt)) from None
                if not answer.continuation:
                    break
                body = body | {"continuationToken": answer.continuation}
            completion = read_response(answer, prompt.model)
        if prompt.stream:
            feed.catch_up(completion.reply.text)
        return completion

    async def close(self) -> None:
        await self._client.aclose()

    async def _post(
        self, prompt: Prompt, body: JsonObject, answer: AnswerAssembler, feed: TextFeed
    ) -> None:
        url = endpoint(self._account.url, prompt.model_name, stream=prompt.stream)
        answer.start_request()
        async with self._client.stream(
            "POST",
            url,
            content=encoded(body),
            headers=prompt.model.headers,
            timeout=timeout_for(prompt),
        ) as response:
            if response.is_success and prompt.stream:
                async for event in httpx2.EventSource(response, MAX_RECORD_BYTES):
                    feed.add(answer.add(json.loads(event.data)))
                return
            await response.aread()
        if not response.is_success:
            said: object = response.text
            with suppress(ValueError):
                said = response.json()
            raise read_error(response.status_code, said, retry_after(response.headers, time.time()))
        answer.add(response.json())
