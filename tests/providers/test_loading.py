import os
import subprocess
import sys

import pytest

from toolbus.providers import KEY_VARIABLES, ProviderError, load_provider
from toolbus.wire.agents import ModelSpec

# Prints the thread that imports each SDK, in a process that has imported neither.
WATCH_IMPORTS = """
import asyncio, sys, threading

class Watcher:
    def find_spec(self, name, path=None, target=None):
        if name in ("anthropic", "openai"):
            print(name, "on", "loop" if threading.current_thread() is loop_thread else "thread")

loop_thread = threading.current_thread()
sys.meta_path.insert(0, Watcher())
from toolbus.providers import ProviderError, load_provider
from toolbus.wire.agents import ModelSpec

async def main():
    try:
        await load_provider(ModelSpec(name="anthropic:m"))
    except ProviderError as error:
        print(error.reason)
    await (await load_provider(ModelSpec(name="openai:m"))).close()

asyncio.run(main())
"""


def test_an_sdk_is_imported_off_the_loop_and_only_for_a_provider_with_a_key():
    env = os.environ | {"OPENAI_API_KEY": "unused"}

    output = subprocess.check_output([sys.executable, "-c", WATCH_IMPORTS], env=env, text=True)

    assert output.splitlines() == ["missing_key", "openai on thread"]


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
@pytest.mark.parametrize(
    ("key", "reason"),
    [(None, "missing_key"), (" \n", "missing_key"), ("two\nlines", "auth"), ("clé", "auth")],
)
async def test_an_unusable_key_fails_at_once(monkeypatch, prefix, key, reason):
    if key is not None:
        monkeypatch.setenv(KEY_VARIABLES[prefix], key)

    with pytest.raises(ProviderError, match=KEY_VARIABLES[prefix]) as caught:
        await load_provider(ModelSpec(name=f"{prefix}:m"))

    assert (caught.value.reason, caught.value.retry) == (reason, False)


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://localhost:port"])
async def test_an_unusable_base_url_fails_at_once(monkeypatch, url):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("OPENAI_BASE_URL", url)

    with pytest.raises(ProviderError, match="OPENAI_BASE_URL is not an HTTP URL"):
        await load_provider(ModelSpec(name="openai:m"))


async def test_an_unknown_prefix_is_answered_with_the_known_ones():
    with pytest.raises(ProviderError, match=r"'antropic'.*anthropic, openai") as caught:
        await load_provider(ModelSpec(name="antropic:m"))

    assert (caught.value.reason, caught.value.retry) == ("unknown_provider", False)
