"""Model providers behind one interface. A vendor's SDK is imported only when it is loaded."""

from toolbus.providers.base import Completion, Prompt, Provider, ProviderError
from toolbus.providers.registry import KEY_VARIABLES, load_provider

__all__ = ["KEY_VARIABLES", "Completion", "Prompt", "Provider", "ProviderError", "load_provider"]
