"""Says what the document side learned: which documents rose most, and for which kinds of request."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from agentir.index.index import Index
from agentir.retrievers.dense import Dense
from agentir.training.searches import TrainingSearch
from agentir.training.summary import RisenDocument
from agentir.util.text import words

_DOCUMENTS = 10
_WORDS = 5


def risen_documents(dense: Dense, searches: Sequence[TrainingSearch]) -> list[RisenDocument]:
    """Ordered by their rise times the number of episodes that it serves."""
    index = dense.index
    vectors = dense.encode([search.request for search in searches])
    lacking: dict[str, list[int]] = {}
    for number, search in enumerate(searches):
        for key in sorted(search.missing):
            lacking.setdefault(key, []).append(number)
    rises = {}
    for key, numbers in lacking.items():
        rows = index.source_rows[key][:1]
        rises[key] = float(np.mean(vectors[numbers] @ (dense.space.vectors(rows) - index.vectors(rows))[0]))
    episodes = {key: len({searches[number].episode for number in numbers}) for key, numbers in lacking.items()}
    risen = []
    for key in sorted(rises, key=lambda key: -rises[key] * episodes[key])[:_DOCUMENTS]:
        marking = _marking_words([searches[number].request.query for number in lacking[key]], index)
        risen.append(RisenDocument(key, index.title(key), episodes[key], rises[key], marking))
    return risen


def _marking_words(queries: Sequence[str], index: Index) -> list[str]:
    """Only words that the corpus has too, so that no customer's name or number is repeated."""
    counts = Counter(word for query in queries for word in dict.fromkeys(words(query)))
    weights = {word: count * sum(map(index.lexicon.idf, index.lexicon.analyze(word))) for word, count in counts.items()}
    return sorted((word for word in weights if weights[word] > 0), key=lambda word: -weights[word])[:_WORDS]
