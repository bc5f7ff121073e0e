"""DR-Synth over recorded logs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.index.matches import top_rows
from agentir.index.shards import text_key
from agentir.logs.hits import unparsed_start
from agentir.protocols import Oracle
from agentir.records import Document, Episode, Example, Hit, Label, Pool, SearchRequest, Step
from agentir.retrievers.dense import Dense
from agentir.retrievers.scorers import in_order, one_score_each
from agentir.settings import SynthSettings
from agentir.synth.evidence import rejected_sources, with_evidence, with_second_opinion
from agentir.synth.oracles import LocalOracle
from agentir.util.cluster import batches, spread
from agentir.util.progress import progress_bar

Scored = list[tuple[Document, float]]

_BATCH = 256
_EPISODES_AT_ONCE = 128
_NEAR_STEPS = 10
_STEP_SHARE = 0.1
_USED_LEAD = 10.0  # enough that the softmax leaves the other candidates nothing
_MIN_WEIGHT = 0.02  # a positive that the oracle all but rules out is no positive


class Labelled(NamedTuple):
    examples: list[Example]
    skipped: Counter[str]  # searches, by reason

    def checked_examples(self) -> list[Example]:
        if not self.examples:
            reasons = ", ".join(f"{reason}: {count}" for reason, count in self.skipped.items()) or "there were none"
            raise AgentIRError(f"No search could be labelled ({reasons}). docs/method.md explains each reason.")
        return self.examples


def label_steps(episodes: Sequence[Episode], retriever: Dense, oracle: Oracle, settings: SynthSettings) -> Labelled:
    """Make a row for each search that can be labelled."""
    work = partial(_label_batch, retriever, oracle, settings)
    can_travel = retriever.index.can_travel and isinstance(oracle, LocalOracle)
    groups = batches(episodes, _EPISODES_AT_ONCE)
    labelled = Labelled([], Counter())
    with progress_bar("Labelling", len(episodes), "episodes") as bar:
        for group, part in zip(groups, spread(work, groups, can_travel=can_travel), strict=True):
            labelled.examples.extend(part.examples)
            labelled.skipped.update(part.skipped)
            bar.update(len(group))
    return labelled


def _label_batch(retriever: Dense, oracle: Oracle, settings: SynthSettings, episodes: Sequence[Episode]) -> Labelled:
    index = retriever.index
    episodes = with_second_opinion(with_evidence(episodes, index, settings.labels), retriever)
    skipped: Counter[str] = Counter()
    steps = []
    for episode in map(_with_reads_as_searches, episodes):
        for position, step in enumerate(episode.trajectory.steps):
            if step.kind != "search":
                continue
            reason = _skip_reason(episode, step, settings)
            if reason:
                skipped[reason] += 1
            else:
                steps.append((episode, position))

    examples = []
    for start in range(0, len(steps), _BATCH):
        batch = steps[start : start + _BATCH]
        queries = [_query_alone(episode.trajectory.steps[step]) for episode, step in batch]
        results = retriever.search(queries, k=settings.pool)
        pools = [make_pool(*step, hits, index, settings.pool) for step, hits in zip(batch, results, strict=True)]
        for (episode, _), pool, scores in zip(batch, pools, oracle_scores(oracle, pools), strict=True):
            label = make_label(pool, scores, oracle_name(oracle), settings) if scores else None
            if label:
                examples.append(label.example(episode.trajectory, _relevant(episode, index)))
            else:
                skipped["no_negatives" if scores else "no_ranking"] += 1
    return Labelled(examples, skipped)


def _query_alone(step: Step) -> SearchRequest:
    return SearchRequest(step.query, filter=step.filter)


def _relevant(episode: Episode, index: Index) -> tuple[str, ...]:
    """Where a labeller named passages, the rest of their documents may be negatives, which teaches where to look."""
    named = [key for key in episode.question.passage_ids if index.source_id(key) in episode.evidence]
    in_parts = set(map(index.source_id, named))
    return (*(key for key in episode.evidence if key not in in_parts), *named)


def oracle_scores(oracle: Oracle, pools: Sequence[Pool]) -> list[list[float] | None]:
    given = list(oracle.score(pools))
    if len(given) != len(pools):
        raise AgentIRError(f"{oracle_name(oracle)} scored {len(given)} pool(s) of {len(pools)}. Give a list for each.")
    return [one_score_each(scores, len(pool.candidates), oracle) for pool, scores in zip(pools, given, strict=True)]


def oracle_name(oracle: Oracle) -> str:
    return getattr(oracle, "name", type(oracle).__name__)


def _with_reads_as_searches(episode: Episode) -> Episode:
    """Reading a file that proved useful shows what the agent wanted just then. Its last query stands in for one."""
    query = episode.trajectory.question
    steps = []
    for step in episode.trajectory.steps:
        query = step.query if step.is_search else query
        is_useful = step.arguments and query and any(hit.source_id in episode.evidence for hit in step.opened)
        steps.append(replace(step, query=query, kind="search") if is_useful else step)
    return replace(episode, trajectory=replace(episode.trajectory, steps=tuple(steps)))


def _skip_reason(episode: Episode, step: Step, settings: SynthSettings) -> str | None:
    if not step.query:
        return "empty_query"
    if episode.source == "log" and unparsed_start(step.hits):
        return "unparsed_result"
    if settings.correct_only and not episode.trajectory.correct:
        return "outcome_unknown" if episode.trajectory.correct is None else "wrong_answer"
    if settings.labels == "gold" and episode.source == "log":
        return "no_gold"
    if episode.evidence:
        return None
    if episode.trajectory.deleted:
        return "deleted_document"
    if episode.trajectory.rejected_sources:
        return "rejected_answer"
    return {"judge": "nothing_judged_needed", "log": "no_evidence_in_log"}.get(episode.source, "no_gold")


def make_pool(episode: Episode, step: int, hits: Sequence[Hit], index: Index, size: int) -> Pool:
    """The evidence first, then the query's own hits, cut back to `size`."""
    query = episode.trajectory.steps[step].query
    if episode.source == "log" and len(episode.evidence) > size:
        episode = replace(episode, evidence=_near_evidence(episode, step, hits))
    named = {row for key in episode.question.passage_ids for row in index.rows_named(key)}
    evidence = [_best_passage(index, source, f"{query} {episode.question.text}", named) for source in episode.evidence]
    rejected = rejected_sources(episode.trajectory, index)  # so that no oracle can pick one
    others = (index.row(hit.shown_id) for hit in hits if hit.id and hit.source_id not in rejected)
    rows = list(dict.fromkeys([*evidence, *others]))
    return Pool(episode, step, tuple(index.documents[row] for row in rows[: max(size, len(evidence) + 1)]))


def _near_evidence(episode: Episode, step: int, hits: Sequence[Hit]) -> dict[str, float]:
    """A very long episode needs too much for one search to aim at. It aims at what it and the next few come upon."""
    coming = (hit for each in episode.trajectory.steps[step : step + _NEAR_STEPS] for hit in (*each.hits, *each.opened))
    near = [str(hit.source_id) for hit in (*coming, *hits) if hit.source_id in episode.evidence]
    return {key: episode.evidence[key] for key in near or islice(episode.evidence, _NEAR_STEPS)}


def _best_passage(index: Index, source_id: str, text: str, named: set[int]) -> int:
    """Choose among the document's passages that a labeller has `named`, or else among them all."""
    rows = [row for row in index.source_rows[source_id] if row in named] or index.source_rows[source_id]
    if len(rows) == 1:
        return rows[0]
    best = top_rows(index.lexicon.match(index.lexicon.analyze(text)).of(np.array(rows)), 1)
    return rows[best[0] if len(best) else 0]


def make_label(pool: Pool, scores: Sequence[float], oracle: str, settings: SynthSettings) -> Label | None:
    """The oracle's best is the positive, joined by other evidence that it rates. Its worst are the negatives."""
    evidence = pool.episode.evidence
    ranked = in_order(pool.candidates, _with_used_first(pool, scores))
    shown = pool.request.seen_sources
    missing = {source: confidence for source, confidence in evidence.items() if source not in shown}
    if settings.aim == "missing" and missing:
        unseen = [(document, score) for document, score in ranked if document.source_id not in shown]
        positives = _spread_over_missing(_best_for_step(unseen, evidence, settings.positives), unseen, missing)
        if settings.cap_positives:
            positives = positives[: settings.positives]
    else:
        positives = _best_for_step(ranked, evidence, settings.positives)

    barred = evidence.keys() | {document.source_id for document, _ in positives}
    barred_texts = {text_key(document) for document in pool.candidates if document.source_id in barred}
    negatives = [doc.id for doc, _ in ranked if doc.source_id not in barred and text_key(doc) not in barred_texts]
    if not negatives:
        return None
    total = sum(weight for _, weight in positives)
    confidence = sum(weight * evidence.get(document.source_id, 1.0) for document, weight in positives) / total
    return Label(
        pool.step,
        {document.id: max(round(weight / total, 4), 1e-4) for document, weight in positives},
        tuple(negatives[-settings.negatives :]),
        f"{pool.episode.source}:{oracle}",
        round(confidence, 4),
    )


def _with_used_first(pool: Pool, scores: Sequence[float]) -> list[float]:
    """Evidence that a grep or read itself surfaced comes before the rest, whatever the oracle's scale."""
    step = pool.episode.trajectory.steps[pool.step]
    surfaced = {hit.source_id for hit in (*step.hits, *step.opened)} if step.arguments else set()
    used = surfaced & pool.episode.evidence.keys()
    bonus = max(scores) - min(scores) + _USED_LEAD
    return [
        score + bonus if doc.source_id in used else score for doc, score in zip(pool.candidates, scores, strict=True)
    ]


def _best_for_step(ranked: Scored, evidence: Mapping[str, float], most: int) -> Scored:
    """DR-Synth's positives, with weights that sum to one."""
    best, best_score = ranked[0]
    chosen: dict[str, tuple[Document, float]] = {}
    for document, score in ranked:
        weight = math.exp(score - best_score)
        if (document is best or document.source_id in evidence) and weight >= _MIN_WEIGHT and len(chosen) < most:
            chosen.setdefault(document.source_id, (document, weight))
    total = sum(weight for _, weight in chosen.values())
    return [(document, weight / total) for document, weight in chosen.values()]


def _spread_over_missing(for_step: Scored, ranked: Scored, missing: Mapping[str, float]) -> Scored:
    """A share stays with what the step asked for. The rest goes to all that the episode has yet to find."""
    documents = {document.source_id: document for document, _ in [*reversed(ranked), *for_step]}
    total = sum(missing.values())
    weights = {source: (1 - _STEP_SHARE) * confidence / total for source, confidence in missing.items()}
    for document, weight in for_step:
        weights[document.source_id] = weights.get(document.source_id, 0.0) + _STEP_SHARE * weight
    return in_order([documents[source] for source in weights], list(weights.values()))
