"""Keys for documents' names, and for every phrase of a text that could be one."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from agentir.index.terms import Analyzer

_LONGEST_NAME = 10
_MULTIPLIER = 0x9E3779B97F4A7C15
_QUALIFIER = re.compile(r"\([^()]*\)$")


def name_terms(title: str, analyze: Analyzer) -> list[str]:
    """`Orla (river)` is named by writing `Orla`."""
    return analyze(_QUALIFIER.sub("", title[:500].strip()))


def name_key(terms: Sequence[str]) -> int:
    key = 0
    for term in terms:
        key = (key + _term_key(term)) * _MULTIPLIER % 2**64
    return key


def phrase_keys(terms: Sequence[str]) -> np.ndarray:
    """The `name_key` of each run of neighbouring terms."""
    singles = np.array([_term_key(term) for term in terms], dtype=np.uint64)
    keys = np.zeros_like(singles)
    runs = [singles[:0]]
    for length in range(min(_LONGEST_NAME, len(terms))):
        keys = (keys[: len(terms) - length] + singles[length:]) * np.uint64(_MULTIPLIER)
        runs.append(keys)
    return np.unique(np.concatenate(runs))


@lru_cache(65_536)
def _term_key(term: str) -> int:
    data = term.encode(errors="replace")
    return zlib.crc32(data) << 32 | zlib.adler32(data)
