"""Maps the provider in a model's name, such as `openai:`, to its adapter."""

import asyncio
import threading
from importlib import import_module

from toolbus.providers.account import Account, Vendor, read_account, read_url
from toolbus.providers.base import Provider, ProviderError
from toolbus.wire.agents import ModelSpec
from toolbus.wire.text import shorten

_ANTHROPIC = Vendor(
    "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"
)
_OPENAI = Vendor("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1")
_GEMINI = Vendor(
    "google",
    "GEMINI_API_KEY",
    "GOOGLE_GEMINI_BASE_URL",
    "https://generativelanguage.googleapis.com",
)

# Each folder offers an `Adapter(account)`, and is imported only when a model needs it.
_ADAPTERS = {
    "anthropic": (_ANTHROPIC, "anthropic_messages"),
    "openai": (_OPENAI, "openai_responses"),
    "openai-chat": (_OPENAI, "openai_chat"),
    "gemini": (_GEMINI, "gemini"),
}

KEY_VARIABLES = {prefix: vendor.key_variable for prefix, (vendor, _) in _ADAPTERS.items()}

# The SDKs share dependencies, and two threads importing one can see it half initialised.
import_lock = threading.Lock()


async def load_provider(model: ModelSpec) -> Provider:
    """Make a provider with its own connections. The caller keeps it, and closes it.

    It serves every model that has the same provider, base URL and key variable.
    """
    prefix = model.provider
    if prefix not in _ADAPTERS:
        raise ProviderError(
            "unknown_provider",
            f"There is no provider {shorten(prefix, 64)!r}. Write the model as provider:name, "
            f"with one of: {', '.join(_ADAPTERS)}.",
        )
    vendor, folder = _ADAPTERS[prefix]
    account = read_account(vendor, model)
    # Importing an SDK takes seconds, and Kafka's heartbeats share this loop.
    return await asyncio.to_thread(_build, folder, account)


def url_and_vendor(model: ModelSpec) -> tuple[str, str] | None:
    """Return the model's base URL and its vendor's name, or None if it has no adapter."""
    if model.provider not in _ADAPTERS:
        return None
    vendor = _ADAPTERS[model.provider][0]
    return read_url(vendor, model), vendor.name


def _build(folder: str, account: Account) -> Provider:
    with import_lock:
        provider: Provider = import_module(f"toolbus.providers.{folder}").Adapter(account)
    return provider
