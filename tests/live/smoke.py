"""One tool loop against a real model, streamed and plain: `make smoke ARGS=provider:name`."""

import argparse
import asyncio
import sys

from toolbus import Agent, Limits, Model, Runtime, ToolbusError, tool

QUESTION = "What is the weather in Paris and Oslo?"


@tool(effect="read")
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"sunny, {len(city) * 3} degrees"


async def tool_loop(model, *, stream, max_output_tokens=None):
    """Returns what went wrong, or None."""
    agent = Agent(
        "smoke",
        model=model,
        tools=[get_weather],
        stream=stream,
        max_output_tokens=max_output_tokens,
        limits=Limits(turns=5, model_retries=2, duration=300),
    )
    async with Runtime([agent]) as client:
        handle = await client.submit("smoke", QUESTION)
        deltas = [event async for event in handle.events() if event.type == "text_delta"]
        result = await handle.result()
    print(f"{model}, {'streamed' if stream else 'plain'}: {result.status}")
    for call in result.calls:
        print(f"  {call.tool} {call.arguments}: {call.status}")
    print(f"  {result.output!r}\n  {len(deltas)} text deltas, {result.usage}", flush=True)
    if result.status != "completed":
        return f"{result.reason}: {result.message}"
    if not any(call.status == "ok" for call in result.calls):
        return "the model made no valid call"
    if not result.output or not result.usage.output_tokens:
        return "the answer or its usage is missing"
    last = "".join(delta.text for delta in deltas if delta.turn == result.turns)
    return None if last == (result.output if stream else "") else "the deltas are not the answer"


def check(models, **options):
    """Returns the exit code."""
    problems = [
        f"{model}: {problem}"
        for model in models
        for stream in (True, False)
        if (problem := asyncio.run(tool_loop(model, stream=stream, **options)))
    ]
    print("\n".join(problems) or "Every tool loop completed.")
    return int(bool(problems))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make smoke ARGS=", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="provider:name")
    parser.add_argument("--base-url")
    parser.add_argument("--key-variable")
    given = parser.parse_args()
    try:
        place = {"base_url": given.base_url, "key_variable": given.key_variable}
        sys.exit(check([Model(name, **place) for name in given.models]))
    except ToolbusError as error:
        sys.exit(f"Error: {error}")
