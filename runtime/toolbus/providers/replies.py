"""A model's output, made into a `Reply` that a record can hold."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from toolbus.wire.base import JsonObject
from toolbus.wire.models import ModelSpec
from toolbus.wire.text import MAX_JSON_DEPTH, too_deep
from toolbus.wire.transcript import ModelCall, Reply

_CUT_OFF = "the arguments were cut off before their end"
_TOO_DEEP = f"the arguments nest more than {MAX_JSON_DEPTH} levels deep"


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def make_reply(model: ModelSpec, raw: object, text: str, calls: Sequence[ModelCall]) -> Reply:
    return Reply(
        model=model.name,
        base_url=model.base_url,
        raw=mend(json_text(raw)),
        text=mend(text),
        calls=tuple(calls),
    )


def read_call(provider_id: object, name: object, given: object, *, cut_off: bool) -> ModelCall:
    # Cut-off arguments can look whole: a provider may close the JSON, or stop before it begins.
    arguments, problem = ({}, _CUT_OFF) if cut_off else read_arguments(given)
    return ModelCall(
        provider_id=mend(str(provider_id or "")),
        name=mend(str(name or "")),
        arguments=arguments,
        problem=problem,
    )


def read_arguments(given: object) -> tuple[JsonObject, str | None]:
    """The arguments in JSON text or a parsed value, or none and why. Nothing is repaired."""
    if isinstance(given, str) and given.strip():
        try:
            given = from_json(given.encode(errors="surrogatepass"), allow_inf_nan=False)
        except ValueError as error:
            return {}, _syntax_problem(str(error))
    elif given is None or isinstance(given, str):
        return {}, None
    if not isinstance(given, dict):
        return {}, "the arguments are not a JSON object"
    if too_deep(given):
        return {}, _TOO_DEEP
    try:
        # 1e999 parses, as infinity, and a record would quietly turn that into null.
        json_text(given).encode()
    except ValueError:
        return {}, "the arguments hold a number out of range, or text that is not valid Unicode"
    return given, None


def _syntax_problem(error: str) -> str:
    if error.startswith("EOF"):
        return _CUT_OFF
    if error.startswith("recursion limit"):
        return _TOO_DEEP
    return f"the arguments are not valid JSON: {error}"


def mend(text: str) -> str:
    """Join surrogate pairs that a stream split, and replace lone ones, which every API refuses."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
