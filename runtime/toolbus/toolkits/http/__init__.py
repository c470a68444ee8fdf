"""Tools that are HTTP endpoints."""

from toolbus.toolkits.http.openapi import openapi_tools
from toolbus.toolkits.http.sidecar import sidecar_tools

__all__ = ["openapi_tools", "sidecar_tools"]
