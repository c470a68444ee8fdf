"""Where servers differ. One that is not recognised gets only what nearly all of them take."""

import hashlib
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

_OPENAI_MODEL = re.compile(r"(^|/)(ft:)?(gpt-\d|o\d|chatgpt)")
_MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True, slots=True)
class Dialect:
    host: str
    model: str
    """In lower case."""

    @classmethod
    def of(cls, url: str, model: str) -> "Dialect":
        return cls(urlsplit(url).hostname or "", model.lower())

    def is_at(self, domain: str) -> bool:
        return f".{self.host}".endswith(f".{domain}")

    @property
    def is_openai(self) -> bool:
        return self.is_at("api.openai.com")

    @property
    def has_openai_model(self) -> bool:
        """Also behind a gateway, which passes the model's own rules on."""
        hosted = self.is_openai or self.is_at("openai.azure.com")
        return hosted or bool(_OPENAI_MODEL.search(self.model))

    @property
    def has_mistral_model(self) -> bool:
        return self.is_at("mistral.ai") or bool(_MISTRAL_MODEL.search(self.model))

    @property
    def needs_reasoning_on_calls(self) -> bool:
        # Other hosts of DeepSeek's models refuse the field that its own API demands.
        return self.is_at("deepseek.com")

    @property
    def takes_images(self) -> bool:
        return not self.is_at("deepseek.com")

    @property
    def takes_documents(self) -> bool:
        return self.has_openai_model or self.is_at("openrouter.ai")

    @property
    def valid_id(self) -> re.Pattern[str]:
        return re.compile(r"\S{1,40}" if self.has_openai_model else r"\S+")

    def call_id(self, given: str) -> str:
        if not self.has_mistral_model or _MISTRAL_ID.fullmatch(given):
            return given
        return hashlib.sha256(given.encode()).hexdigest()[:9]
