"""The terms that a text is found by."""

import re

from Stemmer import Stemmer

_HUMPS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_FILLER = """
    a about also am an and any are as at be been but by can could d did do does for from had has
    have he hello help hey hi how i if in is it its just like ll m may me might my need no not of
    on or our please re s shall she should so some t thank thanks that the their them there these
    they this those to us ve want was we were what which who will with would you your
"""
_STOP_WORDS = frozenset(_FILLER.split())
_GRAM = 4


def words(text: str) -> list[str]:
    """`getHTTPStatus` and `get_http_status` have the same."""
    found = re.findall(r"[^\W\d_]+|\d+", _HUMPS.sub(" ", text).casefold())
    return [word for word in found if word not in _STOP_WORDS]


def stems(text: str) -> list[str]:
    # A stemmer must not be shared between threads.
    return list(Stemmer("english", 0).stemWords(words(text)))


def fragments(text: str) -> list[str]:
    """They match across typos, compounds and the endings of other languages."""
    padded = (f" {word} " for word in words(text) if not word.isdigit())
    return [word[n : n + _GRAM] for word in padded for n in range(max(len(word) - _GRAM + 1, 1))]
