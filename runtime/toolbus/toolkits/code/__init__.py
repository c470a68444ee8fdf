"""`run_code`: a model's Python script that calls its other tools.

As an APP, this module serves it: `toolbus executor toolbus.toolkits.code`.
"""

from toolbus.toolkits.code.kit import CodeMode as _CodeMode

__all__ = ["run_code"]

run_code = _CodeMode()
