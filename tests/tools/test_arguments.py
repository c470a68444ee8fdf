"""What a model is told about a bad call."""

from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel

from toolbus.tools import Context, InvalidArguments, Tool, tool


class Line(BaseModel):
    count: int


@tool
def order(
    count: int = 1,
    lines: list[Line] | None = None,
    size: Literal["xs", "s", "m", "l", "xl"] = "m",
    on: date | None = None,
    ids: tuple[int, ...] = (),
    code: Annotated[str, AfterValidator(lambda code: {"a": "A"}[code])] = "",
):
    return count


def refusal(made: Tool, arguments: dict) -> str:
    with pytest.raises(InvalidArguments) as raised:
        made.prepare(arguments)
    return str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"count": "5"}, 'count: expected integer, got "5"'),
        ({"count": True}, "count: expected integer, got true"),
        ({"cuont": 1}, "cuont: there is no such argument. The arguments are: count, lines"),
        ({"size": "xxl"}, 'expected one of "xs", "s", "m", "l", "xl"'),
        ({"lines": [{"count": 1}, {}]}, '[1]: "count" is a required property'),
        ({"on": "soon"}, "on: Input should be a valid date"),
        ({"code": "b"}, "checking them failed with KeyError"),
        ({"code": "\ud800"}, "JSON"),
    ],
)
def test_refusal_says_where_what_and_what_next(arguments, problem):
    message = refusal(order, arguments)

    assert problem in message
    assert message.endswith("call the tool again.")


def test_tool_without_parameters_names_the_unknown_argument():
    assert "cuont" in refusal(tool(lambda: 1, name="now"), {"cuont": 1})


def test_refusal_is_bounded():
    message = refusal(order, {"ids": ["x" * 10_000] * 500})

    assert message.count("expected integer") == 10
    assert "more problems" in message
    assert len(message) < 2000


async def test_whole_float_becomes_an_int():
    assert repr(await order.prepare({"count": 5.0})(Context())) == "5"


async def test_raw_handler_gets_an_unchanged_copy():
    def handler(arguments, context):
        arguments["tags"].append(context.values["user"])
        return arguments

    schema = {"type": "object", "properties": {"n": {"default": 1}}, "required": ["tags"]}
    raw = Tool(name="tag", input_schema=schema, handler=handler)
    arguments = {"tags": ["a"], "extra": 1.0}

    result = await raw.prepare(arguments)(Context(values={"user": "ann"}))

    assert result == {"tags": ["a", "ann"], "extra": 1.0}
    assert arguments == {"tags": ["a"], "extra": 1.0}
    assert '"tags" is a required property' in refusal(raw, {})
