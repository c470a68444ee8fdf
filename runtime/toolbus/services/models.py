"""A model worker's providers, each loaded on first use, and a breaker for each model."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from toolbus.core.breaker import Breaker
from toolbus.providers import (
    KEY_VARIABLES,
    Completion,
    Prompt,
    Provider,
    ProviderError,
    load_provider,
)


class Models:
    def __init__(self, scripts: Mapping[str, Provider]) -> None:
        self._scripts = scripts
        self._providers: dict[str, Provider] = {}
        self._loading = asyncio.Lock()
        self._breakers: defaultdict[str, Breaker] = defaultdict(Breaker)
        self._clock = asyncio.get_running_loop().time

    async def warm_up(self) -> None:
        """An SDK takes seconds to import, which no claimed request should have to wait for."""
        for vendor in KEY_VARIABLES:
            with suppress(ProviderError):
                await self._provider(vendor)

    def wait_for(self, model: str) -> float:
        self._breakers[model], wait = self._breakers[model].admit(self._clock())
        return wait

    async def complete(self, prompt: Prompt) -> Completion:
        model = prompt.model
        provider = self._scripts.get(model) or await self._provider(model)
        try:
            completion = await provider.complete(prompt)
        except ProviderError as error:
            if error.retry:
                self._breakers[model] = self._breakers[model].failed(
                    self._clock(),
                    rate_limited=error.reason == "rate_limited",
                    retry_after=error.retry_after,
                )
            raise
        self._breakers[model] = self._breakers[model].answered()
        return completion

    async def _provider(self, model: str) -> Provider:
        vendor = model.partition(":")[0]
        if vendor == "scripted":
            raise ProviderError(
                "unknown_provider",
                f"This model worker has not loaded {model}. Start it with the APP that defines "
                "the agent: toolbus model-worker APP.",
            )
        if vendor not in self._providers:
            async with self._loading:
                if vendor not in self._providers:
                    self._providers[vendor] = await load_provider(vendor)
        return self._providers[vendor]

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()
