"""Defining a tool, checking a call to it, and turning what it returns into text."""

from toolbus.tools.base import Tool
from toolbus.tools.context import Context, Step
from toolbus.tools.decorator import tool
from toolbus.tools.errors import InvalidArguments, ToolError
from toolbus.tools.results import render_result, take_attachments
from toolbus.tools.toolkit import Toolkit

__all__ = [
    "Context",
    "InvalidArguments",
    "Step",
    "Tool",
    "ToolError",
    "Toolkit",
    "render_result",
    "take_attachments",
    "tool",
]
