"""TLS and SASL, from the TOOLBUS_KAFKA_* variables."""

import asyncio
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from toolbus.errors import ConfigError
from toolbus.files import read_text
from toolbus.wire.base import MIB

PREFIX = "TOOLBUS_KAFKA_"
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
TOKEN_SECONDS = 4.0


@dataclass(frozen=True, slots=True)
class Security:
    security_protocol: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    key_password: str = field(default="", repr=False)
    sasl_mechanism: str = ""
    username: str = ""
    password: str = field(default="", repr=False)
    oauth_token_url: str = ""
    oauth_scope: str = ""
    oauth_token_file: str = ""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Security":
        named = (each.name for each in fields(cls))
        return cls(**{name: environment.get(PREFIX + name.upper(), "").strip() for name in named})

    @property
    def protocol(self) -> str:
        """The security protocol. Credentials go unencrypted only if SASL_PLAINTEXT is set."""
        if self.security_protocol:
            return _one_of("SECURITY_PROTOCOL", self.security_protocol, PROTOCOLS)
        if self._has_credentials:
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"

    @property
    def _has_credentials(self) -> bool:
        return any((self.sasl_mechanism, self.username, self.password, self.oauth_token_file))

    def options(self) -> dict[str, Any]:
        """Return these settings as keyword arguments for an aiokafka client."""
        protocol = self.protocol
        uses_tls, uses_sasl = protocol.endswith("SSL"), protocol.startswith("SASL")
        unused = (self._has_credentials, uses_sasl), (self.ca_file or self.cert_file, uses_tls)
        if any(given and not used for given, used in unused):
            raise ConfigError(
                f"{PREFIX}SECURITY_PROTOCOL is {protocol}, which would ignore the credentials or "
                "certificates that are set. Use SASL_SSL or SSL, or unset them."
            )
        options: dict[str, Any] = {"security_protocol": protocol}
        if uses_tls:
            options["ssl_context"] = self._tls()
        return options | self._sasl() if uses_sasl else options

    def _tls(self) -> ssl.SSLContext:
        blamed = "CA_FILE"
        try:
            authorities = read_text(self.ca_file, 10 * MIB) if self.ca_file else None
            context = ssl.create_default_context(cadata=authorities)
            if self.cert_file or self.key_file:
                blamed = "CERT_FILE, _KEY_FILE or _KEY_PASSWORD"
                context.load_cert_chain(self.cert_file, self.key_file or None, self.key_password)
        except (OSError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot use {PREFIX}{blamed} ({error}). Give PEM files.") from None
        return context

    def _sasl(self) -> dict[str, Any]:
        mechanism = _one_of("SASL_MECHANISM", self.sasl_mechanism.replace("_", "-"), MECHANISMS)
        has_account = self.username and self.password
        if mechanism == "OAUTHBEARER":
            if not (self.oauth_token_file or (self.oauth_token_url and has_account)):
                raise ConfigError(
                    f"OAUTHBEARER needs {PREFIX}OAUTH_TOKEN_FILE, or _OAUTH_TOKEN_URL with the "
                    "client's id and secret as _USERNAME and _PASSWORD."
                )
            return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": _Tokens(self)}
        if not has_account:
            raise ConfigError(f"{mechanism} needs {PREFIX}USERNAME and {PREFIX}PASSWORD.")
        return {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }


def _one_of(variable: str, given: str, choices: tuple[str, ...]) -> str:
    if given.upper() not in choices:
        raise ConfigError(f"{PREFIX}{variable} is {given!r}. Use one of: {', '.join(choices)}.")
    return given.upper()


class NoToken(OSError):
    """No OAuth token could be had. It is an `OSError`, so that a running role keeps trying."""


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, security: Security) -> None:
        self._security = security
        self._token, self._renew_at = "", 0.0
        self._renewing = asyncio.Lock()

    async def token(self) -> str:
        if path := self._security.oauth_token_file:
            try:
                return read_text(path, MIB).strip()
            except ConfigError as error:
                raise NoToken(str(error)) from None
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                self._token, seconds = await self._fetch()
                self._renew_at = time.monotonic() + seconds / 2
        return self._token

    async def _fetch(self) -> tuple[str, float]:
        import httpx2

        given = self._security
        form = {"grant_type": "client_credentials", "scope": given.oauth_scope}
        try:
            async with httpx2.AsyncClient(timeout=TOKEN_SECONDS) as http:
                response = await http.post(
                    given.oauth_token_url,
                    data={name: value for name, value in form.items() if value},
                    auth=(given.username, given.password),
                )
            cause = f"HTTP {response.status_code}"
            if response.is_success:
                answer = response.json()
                return str(answer["access_token"]), float(answer.get("expires_in", 60))
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
            cause = repr(error)
        raise NoToken(f"{PREFIX}OAUTH_TOKEN_URL gave no token ({cause}). Check it and the secret.")
