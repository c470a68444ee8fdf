"""Reading a file that a user wrote."""

import json
from pathlib import Path

from toolbus.errors import ConfigError


def read_text(path: str | Path, max_bytes: int) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text.encode()) > max_bytes:
        raise ConfigError(f"{path} is larger than {max_bytes / 2**20:g} MiB. Split it.")
    return text


def read_data(path: Path, max_bytes: int) -> object:
    """Parse the file as JSON if its suffix is `.json`, and otherwise as YAML."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    text = read_text(path, max_bytes)
    try:
        return json.loads(text) if path.suffix.lower() == ".json" else YAML(typ="safe").load(text)
    except (ValueError, YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ConfigError(f"Cannot read {path}: {cause}. Correct its syntax.") from None
