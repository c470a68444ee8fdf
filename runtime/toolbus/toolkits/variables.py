"""`${VAR}` and `${VAR:-default}` in a setting."""

import os
import re

from toolbus.errors import ConfigError
from toolbus.tools.secrets import read_secret

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)
_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth(?!or(?!iz))|pat$", re.IGNORECASE)


def expand(text: str, *, secret: bool = False) -> str:
    """A value is read as a secret if the setting is one, or if its name says so.

    Treating all of them so would mask every mention of ${HOME} in results.
    """

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        try:
            if secret or _SECRET_NAME.search(name):
                return read_secret(name)
            if found := os.environ.get(name):
                return found
            raise ConfigError(f"Variable {name} is not set. Set it, or write ${{{name}:-DEFAULT}}.")
        except ConfigError:
            if default is None:
                raise
            return default

    return _VARIABLE.sub(value, text)
