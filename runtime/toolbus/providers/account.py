"""Where a vendor is reached and with which key, read from its usual variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from toolbus.providers.base import ProviderError


@dataclass(frozen=True, slots=True)
class Vendor:
    key_variable: str
    url_variable: str
    default_url: str


@dataclass(frozen=True, slots=True)
class Account:
    vendor: Vendor
    key: str = field(repr=False)
    url: str = field(repr=False)


def read_account(vendor: Vendor, environment: Mapping[str, str]) -> Account:
    # A mounted secret often ends in a newline, and a template leaves unset variables empty.
    key = environment.get(vendor.key_variable, "").strip()
    url = environment.get(vendor.url_variable, "").strip() or vendor.default_url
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
    if not _is_http_url(url):
        raise ProviderError(
            "bad_request",
            f"{vendor.url_variable} is not an HTTP URL. Correct it, or unset it to use "
            f"{vendor.default_url}.",
        )
    return Account(vendor, key, url)


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
