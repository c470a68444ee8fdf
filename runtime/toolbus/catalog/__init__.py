"""What a namespace holds: its topics, its tools and its agents."""

from toolbus.catalog.agents import AgentCatalog, publish_agents
from toolbus.catalog.deployment import Deployment, create_deployment, find_deployment
from toolbus.catalog.tools import ToolCatalog

__all__ = [
    "AgentCatalog",
    "Deployment",
    "ToolCatalog",
    "create_deployment",
    "find_deployment",
    "publish_agents",
]
