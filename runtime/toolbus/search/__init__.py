"""Ranking tools by how well they answer a query."""

from toolbus.search.ranking import Index

__all__ = ["Index"]
