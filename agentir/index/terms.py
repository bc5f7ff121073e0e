"""Splits text into the terms that BM25 matches, and hashes runs of terms to find the titles that a text names."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import Stemmer

from agentir.errors import AgentIRError, suggest
from agentir.settings import Bm25Settings

ANALYZER_VERSION = Bm25Settings().analyzer

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_CJK_RUN = re.compile(f"[{_CJK}]+")
# Python's \w leaves out combining marks, which are most vowels in the scripts of India and Southeast Asia.
_LETTER = r"[\w\u0900-\u0963\u0966-\u0eff]"
_LONG_WORD = re.compile(rf"{_LETTER}{{2,}}")
# A lone letter or digit counts, but not the letter that follows an apostrophe, as in "river's".
_WORD = re.compile(rf"{_LETTER}{{2,}}|(?<!\w['\u2019]){_LETTER}")
_SOFT_HYPHEN = "\xad"  # where a PDF's line ended in a hyphen that may or may not belong to the word
# The joints in max_count, getUser and HTTPServer. The plural in URLs is not one.
_JOINT = re.compile(rf"[_{_SOFT_HYPHEN}]|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{{2}})")
_MAY_HAVE_JOINT = re.compile(rf"[_{_SOFT_HYPHEN}]|.[A-Z]")
_CASED_WORD = re.compile(rf"[\w{_SOFT_HYPHEN}]+")
_VERSION = re.compile(r"([A-Za-z]?)(?<![0-9])([0-9]++(?:\.[0-9]+){1,5})")
_COMPOUNDING = ("danish", "dutch", "estonian", "finnish", "german", "hungarian", "norwegian", "swedish")
_GRAM = 4
_KEPT_TEXTS = 64  # a search reads the same ones for several features
_UNSTEMMED = ("none", "chinese", "japanese", "korean")
LANGUAGES = [*Stemmer.algorithms(), *_UNSTEMMED]
_LONGEST_NAME = 10
_MULTIPLIER = 0x9E3779B97F4A7C15
_QUALIFIER = re.compile(r"\([^()]*\)$")


class Analyzer:
    """Lower-cases, drops stop words and stems. In any language, CJK text becomes characters and their pairs.

    Version 2 added terms of one character. Version 3 added the parts of identifiers, version numbers and compounds.
    """

    def __init__(self, language: str, version: int = ANALYZER_VERSION) -> None:
        from bm25s import stopwords

        if language not in LANGUAGES:
            raise AgentIRError(f"bm25.language: '{language}' is unknown. {suggest(language, LANGUAGES)}")
        self._word = _WORD if version >= 2 else _LONG_WORD
        self._adds_parts = version >= 3
        self._has_compounds = language in _COMPOUNDING
        self._stemmer = None if language in _UNSTEMMED else Stemmer.Stemmer(language)
        name = "EN" if language == "english" else language.upper()
        self._stop_words = frozenset(getattr(stopwords, f"STOPWORDS_{name}", ()))
        self._recent = lru_cache(_KEPT_TEXTS)(self._terms)

    def __call__(self, text: str) -> list[str]:
        return list(self._recent(text))

    def _terms(self, text: str) -> list[str]:
        """The parts of words come last, so that they interrupt no phrase."""
        terms = self.whole_terms(text)
        if not self._adds_parts:
            return terms
        unusual = _without_plain_words(text)
        terms += self._stems(" ".join(_identifier_parts(unusual)).lower())
        grams = _compound_grams(terms) if self._has_compounds else []
        return terms + _version_terms(unusual) + grams

    def whole_terms(self, text: str) -> list[str]:
        """List the terms of whole words, in their order."""
        text = unicodedata.normalize("NFKC", text).lower()
        grams: list[str] = []
        if not text.isascii():
            for run in _CJK_RUN.findall(text):
                grams += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
            text = _CJK_RUN.sub(" ", text)
        if self._adds_parts:
            text = text.replace(_SOFT_HYPHEN, "")
        return self._stems(text) + grams

    def _stems(self, text: str) -> list[str]:
        words = [word for word in self._word.findall(text) if word not in self._stop_words]
        return self._stemmer.stemWords(words) if self._stemmer else words


def _without_plain_words(text: str) -> str:
    """Drop the many words that can hold no identifier or version, which spares the slower patterns."""
    words = unicodedata.normalize("NFKC", text).split()
    return _CJK_RUN.sub(" ", " ".join(word for word in words if not (word.isalpha() and word[1:].islower())))


def _identifier_parts(text: str) -> list[str]:
    """Split each word that is written in snake_case or camelCase, or has a soft hyphen."""
    splits = map(_JOINT.split, filter(_MAY_HAVE_JOINT.search, _CASED_WORD.findall(text)))
    return [part for parts in splits if len(parts) > 1 for part in parts]


def _version_terms(text: str) -> list[str]:
    """Give `3.1.2` a term of its own, and the terms `3.1.*` and `3.1.2.*`, by which `3.1` finds it too."""
    terms = []
    for letter, version in _VERSION.findall(text):
        numbers = version.split(".")
        terms += [version, numbers[0]] if letter else [version]  # the words of v3.1 are v3 and 1
        terms += (".".join([*numbers[:length], "*"]) for length in range(2, len(numbers) + 1))
    return terms


def _compound_grams(stems: Sequence[str]) -> list[str]:
    """List the stems' character n-grams, which a compound shares with its parts. This needs no dictionary."""
    padded = (f"<{stem}>" for stem in stems if len(stem) > 2 and stem.isalpha())
    return [f"#{stem[start : start + _GRAM]}" for stem in padded for start in range(len(stem) - _GRAM + 1)]


def name_terms(title: str, analyze: Analyzer) -> list[str]:
    """`Orla (river)` is named by writing `Orla`."""
    return analyze.whole_terms(_QUALIFIER.sub("", title[:500].strip()))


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
