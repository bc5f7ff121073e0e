"""The DCI paper's measures of what an episode surfaced, for every kind of tool."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from agentir.records import Step


def localization(snippet: int, document: int, segment: int) -> float:
    """From 1 for a snippet of one segment, to 0 for the whole document. All three are lengths in characters."""
    shown, whole = (max(1, math.ceil(length / segment)) for length in (snippet, document))
    return 1.0 if whole == 1 else max(0.0, 1 - math.log(shown) / math.log(whole))


def surfaced_gold(steps: Iterable[Step], gold: Mapping[str, str], segment: int) -> dict[str, float]:
    """The gold documents, given with their texts, that the steps showed, each with its best localization.

    A path with no text counts as the whole document. Text with no path counts for a document that holds it.
    """
    best: dict[str, float] = {}
    for hit in (hit for step in steps for hit in (*step.hits, *step.opened)):
        for key, text in gold.items():
            if hit.source_id == key or (hit.id is None and hit.text and hit.text in text):
                best[key] = max(best.get(key, 0.0), localization(len(hit.text or text), len(text), segment))
    return best


def binary_ndcg(ranking: Sequence[str], gold: Collection[str], own_id: str, depth: int = 10) -> float:
    """A repeated document counts once, and the query's own document not at all."""
    relevant = set(gold) - {own_id}
    listed = [key for key in dict.fromkeys(ranking) if key != own_id][:depth]
    ideal = sum(1 / math.log2(rank + 2) for rank in range(min(len(relevant), depth)))
    return sum(1 / math.log2(rank + 2) for rank, key in enumerate(listed) if key in relevant) / (ideal or 1)
