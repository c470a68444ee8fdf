"""Loopback stand-ins for the vendors' APIs, which refuse what the real ones refuse."""

from tests.support.vendors.anthropic_server import AnthropicServer
from tests.support.vendors.responses_server import ResponsesServer
from tests.support.vendors.script import Fail, Raw, Result, Say, Seen

__all__ = ["AnthropicServer", "Fail", "Raw", "ResponsesServer", "Result", "Say", "Seen"]
