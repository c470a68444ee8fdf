"""Who is calling, by their bearer token."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from toolbus.errors import ConfigError
from toolbus.files import read_text
from toolbus.toolkits.variables import expand
from toolbus.wire.base import MIB, describe_problems

Scope = Literal["read", "submit", "approve"]

SHORTEST_TOKEN = 16
_EXAMPLE = '{"tokens": [{"name": "ada", "token": "...", "scopes": ["read", "approve"]}]}'


class Caller(BaseModel, extra="forbid", frozen=True):
    name: str = Field(min_length=1, max_length=256)
    scopes: frozenset[Scope] = Field(min_length=1)
    tenant: str | None = Field(default=None, min_length=1)
    """It sees and starts only this tenant's runs."""

    @field_validator("scopes", mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        return [str(each).lower() for each in given] if isinstance(given, list) else given

    def sees(self, tenant: str | None) -> bool:
        return self.tenant is None or self.tenant == tenant


class _Token(Caller, frozen=True):
    token: str


class _File(BaseModel, extra="forbid"):
    tokens: list[_Token] = Field(min_length=1)


LOCAL = Caller(name="local", scopes=frozenset(("read", "submit", "approve")))

Tokens = Mapping[bytes, Caller]
"""Callers by their token's digest, so that the time a lookup takes reveals nothing."""


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def read_tokens(path: Path) -> Tokens:
    try:
        listed = _File.model_validate_json(read_text(path, MIB)).tokens
    except ValidationError as error:
        raise ConfigError(
            f"{path} is invalid ({describe_problems(error)}). Write it as {_EXAMPLE}."
        ) from None
    tokens: dict[bytes, Caller] = {}
    for each in listed:
        value = expand(each.token, secret=True).strip()
        if not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", value):
            raise ConfigError(
                f"{path}: the token of {each.name!r} must be at least {SHORTEST_TOKEN} ASCII "
                "characters, with no spaces. Make one with `openssl rand -hex 24`."
            )
        caller = Caller(**each.model_dump(exclude={"token"}))
        if (other := tokens.setdefault(digest(value), caller)) is not caller:
            raise ConfigError(
                f"{path}: {other.name!r} and {each.name!r} share a token. Change one."
            )
    return tokens


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
