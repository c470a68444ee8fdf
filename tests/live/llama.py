"""The smoke test against llama.cpp, on each of the three APIs that it serves: `make llama`.

The first run installs llama.cpp from conda-forge and converts a tiny model, into the cache folder.
"""

import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from tests.live.smoke import check
from toolbus import Model
from toolbus.dev.broker.nodes import free_ports

RECIPE = Path(__file__).parents[3] / "shared" / "local-model"
CACHE = user_cache_path("toolbus") / "llama"
SERVER, WEIGHTS = CACHE / "server/bin/llama-server", CACHE / "model.gguf"

DOWNLOAD = """
from huggingface_hub import snapshot_download
files = ["config.json", "model.safetensors", "tokenizer*.json"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir="original", allow_patterns=files)
"""


def run(*command):
    subprocess.run(command, cwd=CACHE, check=True)


def prepare():
    if not RECIPE.is_dir():
        sys.exit(f"{RECIPE} is missing. It holds the model's converter and chat template.")
    CACHE.mkdir(parents=True, exist_ok=True)
    if not SERVER.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is needed, to install llama.cpp from conda-forge.")
        run(
            "micromamba",
            "create",
            "-qy",
            "-p",
            CACHE / "server",
            "-c",
            "conda-forge",
            "llama.cpp=*=cpu*",
        )
    if not WEIGHTS.exists():
        python = CACHE / "converter/bin/python"
        run(sys.executable, "-m", "venv", "converter")
        run(python, "-m", "pip", "install", "--quiet", "gguf", "huggingface_hub")
        run(python, "-c", DOWNLOAD)
        run(python, RECIPE / "to_gguf.py", "original", "unfinished.gguf")
        (CACHE / "unfinished.gguf").rename(WEIGHTS)


@contextmanager
def serving():
    (port,) = free_ports(1)
    url, log = f"http://127.0.0.1:{port}", CACHE / "server.log"
    command = [SERVER, "-m", WEIGHTS, "--host", "127.0.0.1", "--port", str(port), "-c", "4096"]
    command += ["--temp", "0", "--jinja", "--chat-template-file", RECIPE / "tools.jinja"]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            give_up = time.monotonic() + 120
            while not is_healthy(url):
                if server.poll() is not None or time.monotonic() > give_up:
                    sys.exit(f"llama-server did not start. See {log}.")
                time.sleep(0.2)
            yield url
        finally:
            server.kill()


def is_healthy(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{url}/health", timeout=5):
        return True
    return False


if __name__ == "__main__":
    prepare()
    with serving() as url:
        places = {"openai-chat": f"{url}/v1", "openai": f"{url}/v1", "anthropic": url}
        models = [Model(f"{api}:smol", base_url=base_url) for api, base_url in places.items()]
        sys.exit(check(models, max_output_tokens=200))
