"""Model providers behind one interface. A vendor's SDK is imported only when it is loaded."""

from toolbus.providers.base import Completion, Prompt, Provider, ProviderError
from toolbus.providers.cost import Tariff, find_tariff
from toolbus.providers.registry import KEY_VARIABLES, load_provider
from toolbus.providers.strict import without_filler_nulls

__all__ = [
    "KEY_VARIABLES",
    "Completion",
    "Prompt",
    "Provider",
    "ProviderError",
    "Tariff",
    "find_tariff",
    "load_provider",
    "without_filler_nulls",
]
