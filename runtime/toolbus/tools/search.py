"""Ranks tools by how well they match a query.

BM25F scores each tool's name, description and schema twice: by word stems, and by word fragments.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from Stemmer import Stemmer

from toolbus.wire.tools import ToolDefinition

__all__ = ["SearchIndex"]

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_STOP_WORD_TEXT = """
    a about also am an and any are as at be been but by can could d did do does for from had has
    have he hello help hey hi how i if in is it its just like ll m may me might my need no not of
    on or our please re s shall she should so some t thank thanks that the their them there these
    they this those to us ve want was we were what which who will with would you your
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())
_NGRAM = 4

MAX_QUERY_CHARS = 2000

# The weights of a tool's name, its description, its arguments' names and values, and their
# descriptions.
_WEIGHTS = (2.0, 1.0, 0.5, 0.3)
_SATURATION = 2.0
_LENGTH_PENALTY = 0.3


def words(text: str) -> list[str]:
    """Split a text into words, so that `getHTTPStatus` and `get_http_status` give the same list."""
    found = re.findall(r"[^\W\d_]+|\d+", _CAMEL_CASE_BOUNDARY.sub(" ", text).casefold())
    return [word for word in found if word not in _STOP_WORDS]


def stems(text: str) -> list[str]:
    # A stemmer must not be shared between threads.
    return list(Stemmer("english", 0).stemWords(words(text)))


def fragments(text: str) -> list[str]:
    """Return the words' n-grams, which match despite typos, compounds and non-English endings."""
    padded = (f" {word} " for word in words(text) if not word.isdigit())
    return [word[n : n + _NGRAM] for word in padded for n in range(max(len(word) - _NGRAM + 1, 1))]


class SearchIndex:
    def __init__(self, tools: Sequence[ToolDefinition]) -> None:
        self._tools = sorted(tools, key=lambda tool: tool.name)
        texts = list(map(_fields, self._tools))
        self._rankers = [_Ranker(texts, terms) for terms in (stems, fragments)]

    def best(self, query: str, count: int, allowed: Callable[[str], bool]) -> list[ToolDefinition]:
        total: defaultdict[int, float] = defaultdict(float)
        for ranker in self._rankers:
            scores = ranker.scores(query[:MAX_QUERY_CHARS])
            scores = {n: score for n, score in scores.items() if allowed(self._tools[n].name)}
            top = max(scores.values(), default=1)
            for number, score in scores.items():
                total[number] += score / top
        ranked = sorted(total, key=lambda n: (self._tools[n].name != query, -total[n], n))
        return [self._tools[number] for number in ranked[:count]]


class _Ranker:
    def __init__(self, texts: Sequence[Sequence[str]], terms: Callable[[str], list[str]]) -> None:
        self._terms, self._size = terms, len(texts)
        self._postings: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for weight, field in zip(_WEIGHTS, zip(*texts, strict=True), strict=False):
            counts = [Counter(terms(text)) for text in field]
            usual = sum(each.total() for each in counts) / len(counts) or 1
            for number, counted in enumerate(counts):
                share = weight / (1 + _LENGTH_PENALTY * (counted.total() / usual - 1))
                for term, times in counted.items():
                    posting = self._postings[term]
                    posting[number] = posting.get(number, 0) + share * times

    def scores(self, query: str) -> dict[int, float]:
        scores: defaultdict[int, float] = defaultdict(float)
        for term in dict.fromkeys(self._terms(query)):
            posting = self._postings.get(term, {})
            rarity = math.log(1 + (self._size - len(posting) + 0.5) / (len(posting) + 0.5))
            for number, frequency in posting.items():
                scores[number] += rarity * frequency / (frequency + _SATURATION)
        return scores


def _fields(tool: ToolDefinition) -> tuple[str, ...]:
    parts = list(_subschemas(tool.input_schema))
    names = (str(name) for part in parts for name in _listed(part, "properties", "enum"))
    about = (str(part.get("description", "")) for part in parts)
    return tool.name, tool.description, " ".join(names), " ".join(about)


def _listed(schema: dict[str, object], *keywords: str) -> Iterator[object]:
    for keyword in keywords:
        if isinstance(items := schema.get(keyword), dict | list):
            yield from items


def _subschemas(value: object) -> Iterator[dict[str, object]]:
    if isinstance(value, list):
        for item in value:
            yield from _subschemas(item)
    elif isinstance(value, dict):
        yield value
        for keyword, item in value.items():
            is_map = keyword in ("properties", "$defs") and isinstance(item, dict)
            yield from _subschemas(list(item.values()) if is_map else item)
