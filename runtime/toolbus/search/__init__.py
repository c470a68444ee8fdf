"""Ranking tools by how well they answer a query."""

from collections.abc import Callable, Sequence

from toolbus.wire.tools import ToolDefinition


class Index:
    def __init__(self, tools: Sequence[ToolDefinition]) -> None:
        self._tools = tools

    def best(self, query: str, count: int, allowed: Callable[[str], bool]) -> list[ToolDefinition]:
        words = set(query.lower().split())
        scored = [(len(words & set(t.description.lower().split())), t) for t in self._tools]
        ranked = sorted(scored, key=lambda each: -each[0])
        return [tool for score, tool in ranked if score and allowed(tool.name)][:count]
