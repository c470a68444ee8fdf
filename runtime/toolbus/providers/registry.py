"""Which adapter serves which model prefix."""

import asyncio
import os
import threading
from importlib import import_module

from toolbus.providers.account import Account, Vendor, read_account
from toolbus.providers.base import Provider, ProviderError
from toolbus.wire.text import shorten

_ANTHROPIC = Vendor("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com")
_OPENAI = Vendor("OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1")

# Each folder has a `client` module with an `Adapter(account)`, and imports its SDK only there.
_ADAPTERS = {
    "anthropic": (_ANTHROPIC, "anthropic_messages"),
    "openai": (_OPENAI, "openai_responses"),
}

KEY_VARIABLES = {prefix: vendor.key_variable for prefix, (vendor, _) in _ADAPTERS.items()}

# The SDKs share dependencies, and two threads importing one can see it half initialised.
_importing = threading.Lock()


async def load_provider(prefix: str) -> Provider:
    """Make a provider with its own connections. The caller keeps it, and closes it."""
    if prefix not in _ADAPTERS:
        raise ProviderError(
            "unknown_provider",
            f"There is no provider {shorten(prefix, 64)!r}. Write the model as provider:name, "
            f"with one of: {', '.join(_ADAPTERS)}.",
        )
    vendor, folder = _ADAPTERS[prefix]
    account = read_account(vendor, os.environ)
    # Importing an SDK takes seconds, and Kafka's heartbeats share this loop.
    return await asyncio.to_thread(_build, folder, account)


def _build(folder: str, account: Account) -> Provider:
    with _importing:
        provider: Provider = import_module(f"toolbus.providers.{folder}.client").Adapter(account)
    return provider
