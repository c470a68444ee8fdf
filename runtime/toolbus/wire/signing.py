"""Signatures on `inbox` records. Executors write to that topic, and must not be able to forge a
message, a model's turn or an approval there.

A signed record is the same JSON with `"sig"` as its first field: an HMAC of the record without it.
"""

import hashlib
import hmac
from dataclasses import dataclass, field
from typing import Literal

from toolbus.errors import ConfigError
from toolbus.wire import inbox
from toolbus.wire.base import Record
from toolbus.wire.ids import is_call

KEY_VARIABLE = "TOOLBUS_SIGNING_KEY"
SHORTEST_KEY = 16

_OPENING, _DIGITS = b'{"sig":"', 32
_REST = len(_OPENING) + _DIGITS + len(b'",')
_EXECUTORS_KINDS = (inbox.Claim, inbox.Lease, inbox.Release, inbox.Result, inbox.StepReport)


class AcceptedKeys(Record):
    """It is stored in `agents`, so that a sender with the wrong key gets an error."""

    kind: Literal["accepted_keys"] = "accepted_keys"
    ids: tuple[str, ...]
    reads: int = 1
    """The newest format version that the aggregator which wrote this can read."""


@dataclass(frozen=True, slots=True)
class Keyring:
    """The first key signs, and each is accepted. With none, nothing is signed or checked."""

    keys: tuple[bytes, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str, namespace: str) -> "Keyring":
        given = text.replace(",", " ").split()
        if any(len(key) < SHORTEST_KEY for key in given):
            raise ConfigError(
                f"Each key in {KEY_VARIABLE} needs at least {SHORTEST_KEY} characters. "
                "Make one with `openssl rand -hex 32`."
            )
        return cls(tuple(_mac(key.encode(), namespace.encode()) for key in given))

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(_mac(key, b"id")[:8].decode() for key in self.keys)

    def sign(self, value: bytes) -> bytes:
        return _OPENING + _mac(self.keys[0], value) + b'",' + value[1:] if self.keys else value

    def admits(self, record: Record, value: bytes) -> bool:
        if not self.keys or is_executors(record):
            return True
        signature, signed = value[len(_OPENING) :][:_DIGITS], b"{" + value[_REST:]
        framed = value.startswith(_OPENING + signature + b'",')
        return framed and any(hmac.compare_digest(signature, _mac(k, signed)) for k in self.keys)

    def check_against(self, accepted: AcceptedKeys | None) -> None:
        if accepted and accepted.ids and not (self.ids and self.ids[0] in accepted.ids):
            cause = "is not one that they accept" if self.keys else "is not set here"
            raise ConfigError(
                f"The aggregators take only signed records, and {KEY_VARIABLE} {cause}. "
                "Give this process their key."
            )


def is_executors(record: Record) -> bool:
    """Whether an executor may send the record. The same kinds need a signature for a turn."""
    return isinstance(record, _EXECUTORS_KINDS) and is_call(record.id)


def nonce_hash(nonce: str) -> str:
    """Signals carry this hash, since every executor reads them and must not learn a nonce."""
    return hashlib.sha256(nonce.encode()).hexdigest()[:24]


def _mac(key: bytes, value: bytes) -> bytes:
    return hmac.digest(key, value, "sha256").hex()[:_DIGITS].encode()
