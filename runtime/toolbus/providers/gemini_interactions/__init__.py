"""The adapter for Gemini's Interactions API, over plain HTTP."""

import json
import time

import httpx2

from toolbus.providers.base import Completion, Prompt
from toolbus.providers.failures import connection_lost, explained, retry_after, timeout_for
from toolbus.providers.gemini import MAX_REQUESTS
from toolbus.providers.gemini.request import versioned
from toolbus.providers.gemini_interactions.errors import read_error, read_rejection
from toolbus.providers.gemini_interactions.request import build_request
from toolbus.providers.gemini_interactions.response import read_response
from toolbus.providers.gemini_interactions.stream import InteractionAssembler
from toolbus.providers.registry import Account
from toolbus.providers.replies import TextFeed
from toolbus.providers.requests import encoded
from toolbus.providers.transport import new_client
from toolbus.wire.base import JsonObject
from toolbus.wire.topics import MAX_RECORD_BYTES

# The shapes of steps and events have changed between revisions of one version of the API.
API_REVISION = "2026-05-20"


class Adapter:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._client = new_client({"x-goog-api-key": account.key, "api-revision": API_REVISION})

    async def complete(self, prompt: Prompt) -> Completion:
        body, feed = build_request(prompt), TextFeed(prompt.on_text)
        interactions: list[JsonObject] = []
        with explained(prompt, self._account):
            for _ in range(MAX_REQUESTS):
                try:
                    interactions.append(latest := await self._post(prompt, body, feed))
                except httpx2.RequestError as error:
                    raise connection_lost(error, timeout_for(prompt)) from None
                token = latest.get("continuation_token")
                if latest["status"] != "requires_continuation" or not token:
                    break
                body = body | {"continuation_token": token}
            completion = read_response(interactions, prompt.model)
        if prompt.stream:
            feed.catch_up(completion.reply.text)
        return completion

    async def close(self) -> None:
        await self._client.aclose()

    async def _post(self, prompt: Prompt, body: JsonObject, feed: TextFeed) -> JsonObject:
        url = f"{versioned(self._account.url)}/interactions"
        async with self._client.stream(
            "POST",
            url,
            content=encoded(body),
            headers=prompt.model.headers,
            timeout=timeout_for(prompt),
        ) as response:
            if response.is_success and prompt.stream:
                assembler = InteractionAssembler()
                async for event in httpx2.EventSource(response, MAX_RECORD_BYTES):
                    if event.data not in ("", "[DONE]"):
                        feed.add(assembler.add(json.loads(event.data)))
                return assembler.finish()
            await response.aread()
        if not response.is_success:
            wait = retry_after(response.headers, time.time())
            raise read_rejection(response.status_code, response.text, wait)
        interaction: JsonObject = response.json()
        if interaction.get("error"):
            raise read_error(None, interaction)
        return interaction
