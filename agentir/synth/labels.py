"""DR-Synth over recorded logs."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from agentir.index.index import Index
from agentir.index.lexicon import top_rows
from agentir.index.shards import text_key
from agentir.protocols import Oracle, Retriever
from agentir.records import Episode, Example, Hit, Label, Pool, SearchRequest
from agentir.retrievers.rankers import in_order
from agentir.settings import SynthSettings
from agentir.util.progress import progress_bar

_BATCH = 256
_USED_BONUS = 10.0  # evidence that a grep or read itself surfaced comes before the rest
_MIN_WEIGHT = 0.02  # a positive that the oracle all but rules out is no positive


def label_steps(
    episodes: Sequence[Episode], index: Index, retriever: Retriever, oracle: Oracle, config: SynthSettings
) -> tuple[list[Example], Counter[str]]:
    """Return a row for each search that can be labelled, and how many were skipped for each reason."""
    skipped: Counter[str] = Counter()
    steps = []
    for episode in map(_with_reads_as_searches, episodes):
        for position, step in enumerate(episode.trajectory.steps):
            if step.kind != "search":
                continue
            if reason := _skip_reason(episode, step.query, config):
                skipped[reason] += 1
            else:
                steps.append((episode, position))

    examples = []
    with progress_bar("Labelling", len(steps), "searches") as bar:
        for start in range(0, len(steps), _BATCH):
            batch = steps[start : start + _BATCH]
            queries = [SearchRequest(episode.trajectory.steps[step].query) for episode, step in batch]
            results = retriever.search(queries, k=config.pool)
            pools = [make_pool(*step, hits, index, config.pool) for step, hits in zip(batch, results, strict=True)]
            for pool, scores in zip(pools, oracle.score(pools), strict=True):
                if scores and (label := make_label(pool, scores, oracle.name, config)):
                    examples.append(label.example(pool.episode.trajectory, tuple(pool.episode.evidence)))
                else:
                    skipped["no_negatives" if scores else "no_ranking"] += 1
            bar.update(len(batch))
    return examples, skipped


def _with_reads_as_searches(episode: Episode) -> Episode:
    """Reading a file that proved useful shows what the agent wanted just then. Its last query stands in for one."""
    query, steps = episode.trajectory.question, []
    for step in episode.trajectory.steps:
        query = step.query if step.is_search else query
        is_useful = step.arguments and query and any(hit.source_id in episode.evidence for hit in step.opened)
        steps.append(replace(step, query=query, kind="search") if is_useful else step)
    return replace(episode, trajectory=replace(episode.trajectory, steps=tuple(steps)))


def _skip_reason(episode: Episode, query: str, config: SynthSettings) -> str | None:
    if not query:
        return "empty_query"
    if config.correct_only and not episode.trajectory.correct:
        return "outcome_unknown" if episode.trajectory.correct is None else "wrong_answer"
    if not episode.evidence:
        return "no_gold" if episode.source == "gold" else "no_evidence_in_log"
    return None


def make_pool(episode: Episode, step: int, hits: Sequence[Hit], index: Index, size: int) -> Pool:
    """The evidence first, then the query's own hits, cut back to `size`."""
    query = episode.trajectory.steps[step].query
    evidence = [_best_passage(index, source, f"{query} {episode.question.text}") for source in episode.evidence]
    rows = list(dict.fromkeys([*evidence, *(index.row(hit.id) for hit in hits if hit.id)]))
    return Pool(episode, step, tuple(index.documents[row] for row in rows[: max(size, len(evidence) + 1)]))


def _best_passage(index: Index, source_id: str, text: str) -> int:
    rows = index.source_rows[source_id]
    if len(rows) == 1:
        return rows[0]
    best = top_rows(index.lexicon.scores(index.lexicon.analyze(text))[rows], 1)
    return rows[best[0] if len(best) else 0]


def make_label(pool: Pool, scores: Sequence[float], oracle: str, config: SynthSettings) -> Label | None:
    """The oracle's best is the positive, joined by other evidence that it rates. Its worst are the negatives."""
    evidence = pool.episode.evidence
    step = pool.episode.trajectory.steps[pool.step]
    used = {hit.source_id for hit in (*step.hits, *step.opened)} & evidence.keys() if step.arguments else set()
    ranked = in_order(
        pool.candidates, [s + _USED_BONUS * (d.source_id in used) for d, s in zip(pool.candidates, scores, strict=True)]
    )
    best, best_score = ranked[0]
    weights: dict[str, float] = {}
    sources: set[str] = set()
    for document, score in ranked:
        wanted = document is best or (document.source_id in evidence and document.source_id not in sources)
        if wanted and len(weights) < config.positives and (weight := math.exp(score - best_score)) >= _MIN_WEIGHT:
            weights[document.id] = weight
            sources.add(document.source_id)

    barred = sources | evidence.keys()
    barred_texts = {text_key(document) for document in pool.candidates if document.source_id in barred}
    negatives = [doc.id for doc, _ in ranked if doc.source_id not in barred and text_key(doc) not in barred_texts]
    if not negatives:
        return None
    total = sum(weights.values())
    return Label(
        pool.step,
        {document_id: round(weight / total, 4) for document_id, weight in weights.items()},
        tuple(negatives[-config.negatives :]),
        f"{pool.episode.source}:{oracle}",
    )
