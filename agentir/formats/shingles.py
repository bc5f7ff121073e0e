"""Finds which text a snippet was taken from, by the runs of four words that they share."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agentir.util.text import words

_RUN = 4
_MIN_SHARED = 3
_MIN_SHARE = 0.3  # of the shorter of the two; less than all, since pages get edited after they are logged
_BOILERPLATE = 200  # a run in more texts than this identifies none
_SNIPPET_CHARACTERS = 4_000


class Overlap(NamedTuple):
    row: int
    share: float


class ShingleIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        per_text = [shingles(text) for text in texts]
        self._sizes = np.array([len(found) for found in per_text])
        hashes = np.concatenate(per_text)
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._rows = np.repeat(np.arange(len(texts), dtype=np.int32), self._sizes)[order]

    def find(self, snippet: str, among: Sequence[int] | None = None) -> Overlap | None:
        """The text that shares most with the snippet, if that is enough."""
        wanted = shingles(snippet[:_SNIPPET_CHARACTERS])
        spans = zip(np.searchsorted(self._hashes, wanted), np.searchsorted(self._hashes, wanted, "right"), strict=True)
        holders = [self._rows[start:end] for start, end in spans if 0 < end - start <= _BOILERPLATE]
        if not holders:
            return None
        rows, shared = np.unique(np.concatenate(holders), return_counts=True)
        shares = shared / np.minimum(len(wanted), self._sizes[rows])
        fits = (shared >= _MIN_SHARED) & (shares >= _MIN_SHARE)
        if among is not None:
            fits &= np.isin(rows, among)
        best = np.argmax(shared * fits)
        return Overlap(int(rows[best]), float(shares[best])) if fits[best] else None


def shingles(text: str) -> np.ndarray:
    """The distinct hashes of the text's runs of words."""
    codes = np.array([zlib.crc32(word.encode()) for word in words(text)], dtype=np.uint64)
    hashes = np.zeros(max(len(codes) - _RUN + 1, 0), dtype=np.uint64)
    for offset in range(_RUN):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + codes[offset : offset + len(hashes)]
    return np.unique(hashes)
