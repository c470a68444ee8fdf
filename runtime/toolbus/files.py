"""Reading a file that a user wrote."""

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
