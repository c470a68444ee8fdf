"""The file of cases: JSON Lines."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from toolbus.errors import ConfigError
from toolbus.files import read_text
from toolbus.wire.base import MIB, JsonObject, describe_problems

MAX_FILE_BYTES = 64 * MIB
_EXAMPLE = '{"input": "...", "calls": [{"tool": "...", "arguments": {...}}]}'


class Expected(BaseModel, extra="forbid"):
    tool: str
    arguments: JsonObject = Field(default_factory=dict)
    """Only those that matter: a call may have others too."""


class Case(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    id: str = ""
    input: str = Field(pattern=r"\S")
    calls: list[Expected]
    context: JsonObject = Field(default_factory=dict)


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            case = Case.model_validate_json(line)
        except ValidationError as error:
            raise ConfigError(
                f"{path}, line {number}: {describe_problems(error)}. Each line is one case, "
                f"such as {_EXAMPLE}."
            ) from None
        cases.append(case.model_copy(update={"id": case.id or f"line {number}"}))
    if not cases:
        raise ConfigError(f"{path} has no cases. Each line is one, such as {_EXAMPLE}.")
    return cases
