"""Writes a bm25s index a block at a time. bm25s's own builder holds every document's terms in memory."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from agentir.index.terms import Analyzer
from agentir.records import Document
from agentir.settings import Bm25Settings

_BLOCK = 8192


def write_lexicon(folder: Path, documents: Iterable[Document], config: Bm25Settings) -> None:
    import bm25s

    vocabulary, frequencies = {"": 0}, np.zeros(1, dtype=np.int64)
    count = total_length = blocks = 0
    with tempfile.TemporaryFile(dir=folder) as spill:
        for lengths, terms, rows, repeats in _blocks(documents, Analyzer(config.language), vocabulary):
            np.save(spill, np.stack([terms, rows + count, repeats, lengths[rows]]).astype(np.int32))
            frequencies.resize(len(vocabulary), refcheck=False)
            np.add.at(frequencies, terms, 1)
            count, total_length, blocks = count + len(lengths), total_length + int(lengths.sum()), blocks + 1

        starts = np.append(0, frequencies.cumsum())
        idf = np.log1p((count - frequencies + 0.5) / (frequencies + 0.5))
        scores, indices, free = np.empty(starts[-1], np.float32), np.empty(starts[-1], np.int32), starts[:-1].copy()
        spill.seek(0)
        for terms, rows, repeats, lengths in (np.load(spill) for _ in range(blocks)):
            places = free[terms] + np.arange(len(terms)) - terms.searchsorted(terms)
            damping = config.k1 * (1 - config.b + config.b * lengths * count / max(total_length, 1))
            scores[places], indices[places] = idf[terms] * repeats / (repeats + damping), rows
            np.add.at(free, terms, 1)

    bm25 = bm25s.BM25(k1=config.k1, b=config.b, method="lucene")
    bm25.scores = {"data": scores, "indices": indices, "indptr": starts, "num_docs": count}
    bm25.vocab_dict, bm25.nonoccurrence_array = vocabulary, None
    bm25.save(folder, show_progress=False)


def _blocks(documents: Iterable[Document], analyze: Analyzer, vocabulary: dict[str, int]) -> Iterator[tuple]:
    """Each block's document lengths, and its postings sorted by term: term, row in the block, and repeats."""
    stream = iter(documents)
    while block := [
        [vocabulary.setdefault(term, len(vocabulary)) for term in analyze(document.content)]
        for document in islice(stream, _BLOCK)
    ]:
        lengths = np.array(list(map(len, block)))
        terms = np.fromiter(chain.from_iterable(block), dtype=np.int64)
        pairs, repeats = np.unique(terms * _BLOCK + np.repeat(np.arange(len(block)), lengths), return_counts=True)
        yield lengths, pairs // _BLOCK, pairs % _BLOCK, repeats
