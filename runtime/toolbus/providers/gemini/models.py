"""Where a model is reached, and what its generation can do."""

import re
from urllib.parse import quote, urlsplit

_VERSIONED = re.compile(r"/v\d+((alpha|beta)\d*)?(/|$)")
_EARLY = re.compile(r"gemini-[12]\.")


def endpoint(base_url: str, model: str, *, stream: bool) -> str:
    """A base URL that names a version, as those of Vertex AI do, is taken as it is."""
    base = base_url.rstrip("/")
    if not _VERSIONED.search(urlsplit(base).path):
        # v1 lacks preview models and the -latest aliases.
        base += "/v1beta"
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return f"{base}/models/{quote(model.removeprefix('models/'), safe='')}:{method}"


def is_vertex(base_url: str) -> bool:
    return "/publishers/" in urlsplit(base_url).path


def is_early(model: str) -> bool:
    """Before Gemini 3, functions mix with neither media in results nor a JSON answer."""
    return bool(_EARLY.search(model))
