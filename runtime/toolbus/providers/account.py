"""Reads a provider's base URL and API key from its usual environment variables."""

import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from toolbus.providers.base import ProviderError
from toolbus.wire.agents import ModelSpec

# The SDKs insist on a key, and a server that needs none ignores it.
NO_KEY = "no-key-set"


@dataclass(frozen=True, slots=True)
class Vendor:
    name: str
    """The vendor's id in the `genai_prices` price list."""
    key_variable: str
    url_variable: str
    default_url: str


@dataclass(frozen=True, slots=True)
class Account:
    vendor: Vendor
    key: str = field(repr=False)
    url: str = field(repr=False)


def read_url(vendor: Vendor, model: ModelSpec) -> str:
    # A mounted secret often ends in a newline, and a template leaves unset variables empty.
    return model.base_url or os.environ.get(vendor.url_variable, "").strip() or vendor.default_url


def read_account(vendor: Vendor, model: ModelSpec) -> Account:
    """Return the URL and key. A model with its own `base_url` gets a key only if it names one."""
    url = read_url(vendor, model)
    if model.base_url:
        vendor = replace(vendor, url_variable="the model's base_url")
    if not is_http_url(url):
        raise ProviderError(
            "bad_request",
            f"{vendor.url_variable} is not an HTTP URL. Correct it, or unset it to use "
            f"{vendor.default_url}.",
        )
    if model.base_url and not model.key_variable:
        return Account(replace(vendor, key_variable="the model's key_variable"), NO_KEY, url)
    vendor = replace(vendor, key_variable=model.key_variable or vendor.key_variable)
    key = os.environ.get(vendor.key_variable, "").strip()
    if not key:
        raise ProviderError(
            "missing_key",
            f"{vendor.key_variable} is not set. Set it where the model worker runs.",
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise ProviderError(
            "auth",
            f"{vendor.key_variable} holds a space or another character that no key has. "
            "Copy the key again.",
        )
    return Account(vendor, key, url)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
