"""A model worker's providers, each loaded on first use, and a breaker for each model."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from toolbus.core.breaker import Breaker
from toolbus.providers import (
    KEY_VARIABLES,
    Completion,
    Prompt,
    Provider,
    ProviderError,
    Tariff,
    find_tariff,
    load_provider,
)
from toolbus.services.model_meter import measured
from toolbus.tools.loops import APP_LOOP, on_loop
from toolbus.wire.models import ModelSpec


class Models:
    def __init__(self, scripts: Mapping[str, Provider]) -> None:
        self._scripts = scripts
        self._providers: dict[tuple[str | None, ...], Provider] = {}
        self._tariffs: dict[tuple[object, ...], Tariff | None] = {}
        self._loading = asyncio.Lock()
        self._breakers: defaultdict[tuple[str | None, ...], Breaker] = defaultdict(Breaker)
        self._clock = asyncio.get_running_loop().time

    async def warm_up(self) -> None:
        """An SDK takes seconds to import, which no claimed request should have to wait for."""
        for vendor in KEY_VARIABLES:
            with suppress(ProviderError):
                await self._provider(ModelSpec(name=f"{vendor}:"))
                await find_tariff(ModelSpec(name=f"{vendor}:"))

    def wait_for(self, model: ModelSpec) -> float:
        key = _breaker_key(model)
        self._breakers[key], wait = self._breakers[key].admit(self._clock())
        return wait

    async def complete(self, turn: str, prompt: Prompt, *, priced: bool) -> Completion:
        model, key = prompt.model, _breaker_key(prompt.model)
        provider = self._scripts.get(model.name) or await self._provider(model)
        tariff = await self._tariff(model)
        if priced and not tariff and model.name not in self._scripts:
            raise ProviderError(
                "unpriced_model",
                f"The run has a cost limit, but no price is known for {model.name}. Give one with "
                'Model(..., price={"input": ..., "output": ...}), or limit tokens instead.',
            )

        async def ask(prompt: Prompt) -> Completion:
            # A scripted model's steps are the user's code.
            loop = APP_LOOP.get() if model.name in self._scripts else None
            completion = await on_loop(loop, partial(provider.complete, prompt))
            if tariff is None:
                return completion
            usage = completion.usage.model_copy(update={"cost": tariff(completion.usage)})
            return replace(completion, usage=usage)

        try:
            completion = await measured(turn, prompt, ask)
        except ProviderError as error:
            if error.retry:
                self._breakers[key] = self._breakers[key].failed(
                    self._clock(),
                    rate_limited=error.reason == "rate_limited",
                    retry_after=error.retry_after,
                )
            raise
        self._breakers[key] = self._breakers[key].answered()
        return completion

    async def _tariff(self, model: ModelSpec) -> Tariff | None:
        key = (model.name, model.base_url, model.price)
        if key not in self._tariffs:
            self._tariffs[key] = await find_tariff(model)
        return self._tariffs[key]

    async def _provider(self, model: ModelSpec) -> Provider:
        if model.provider == "scripted":
            raise ProviderError(
                "unknown_provider",
                f"This model worker has not loaded {model.name}. Start it with the APP that "
                "defines the agent: toolbus model-worker APP.",
            )
        account = (model.provider, model.base_url, model.key_variable)
        if account not in self._providers:
            async with self._loading:
                if account not in self._providers:
                    self._providers[account] = await load_provider(model)
        return self._providers[account]

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()


def _breaker_key(model: ModelSpec) -> tuple[str | None, ...]:
    return (model.name, model.base_url, model.key_variable)
