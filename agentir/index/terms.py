"""Splits text into the terms that BM25 matches."""

import re
import unicodedata

import Stemmer

from agentir.errors import AgentIRError, suggest

ANALYZER_VERSION = 2

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_CJK_RUN = re.compile(f"[{_CJK}]+")
# Python's \w leaves out combining marks, which are most vowels in the scripts of India and Southeast Asia.
_LETTER = r"[\w\u0900-\u0963\u0966-\u0eff]"
_WORD = {
    1: re.compile(rf"{_LETTER}{{2,}}"),
    # A lone letter or digit counts, but not the letter that follows an apostrophe, as in "river's".
    2: re.compile(rf"{_LETTER}{{2,}}|(?<!\w['\u2019]){_LETTER}"),
}
_UNSTEMMED = ("none", "chinese", "japanese", "korean")


class Analyzer:
    """Lower-cases, drops stop words and stems. In any language, CJK text becomes characters and their pairs."""

    def __init__(self, language: str, version: int = ANALYZER_VERSION) -> None:
        from bm25s import stopwords

        known = [*Stemmer.algorithms(), *_UNSTEMMED]
        if language not in known:
            raise AgentIRError(f"bm25.language: '{language}' is unknown. {suggest(language, known)}")
        self._word = _WORD[version]
        self._stemmer = None if language in _UNSTEMMED else Stemmer.Stemmer(language)
        name = "EN" if language == "english" else language.upper()
        self._stop_words = frozenset(getattr(stopwords, f"STOPWORDS_{name}", ()))

    def __call__(self, text: str) -> list[str]:
        text = unicodedata.normalize("NFKC", text).lower()
        grams: list[str] = []
        if not text.isascii():
            for run in _CJK_RUN.findall(text):
                grams += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
            text = _CJK_RUN.sub(" ", text)
        words = [word for word in self._word.findall(text) if word not in self._stop_words]
        return (self._stemmer.stemWords(words) if self._stemmer else words) + grams
