"""The demo's APPs under their public names, such as `toolbus.demo.shop`."""

import sys

from toolbus.dev.demo import pricing, quotes, shop, stock

__all__ = ["pricing", "quotes", "shop", "stock"]
__path__: list[str] = []

sys.modules.update({f"{__name__}.{name}": globals()[name] for name in __all__})
