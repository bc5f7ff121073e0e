"""Replays the test episodes through the tuned retriever and its baselines."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from agentir.commands.assembly import encoder_context, load_query_encoder, open_folder, saved_fusion
from agentir.config import Config
from agentir.context import FULL_CONTEXT, InputCounts, describe_context
from agentir.evaluation.changes import changed_steps
from agentir.evaluation.replay import EpisodeScore, breakdown, by_agent, replay, score_logged_hits
from agentir.index.index import Index
from agentir.llm.account import Account
from agentir.protocols import Retriever
from agentir.records import Episode
from agentir.retrievers.baselines import with_baselines
from agentir.retrievers.remote import RemoteRetriever
from agentir.retrievers.retrievers import Bm25Retriever, DenseRetriever, HybridRetriever
from agentir.util.progress import log

BASELINE = "untrained_query"

_PAIRED = ("gain", "gain_interval", "within_noise")
_NAMED_SHARE = 0.8  # of an agent's searches must have a hit in the corpus, or its logged hits are not scored


class _Contender(NamedTuple):
    label: str
    input: str
    retriever: Retriever


def compare(episodes: Sequence[Episode], base_index: Index, run: Path, account: Account) -> dict[str, Any]:
    config, (contenders, tuned_inputs) = account.config, _contenders(base_index, run, account, episodes)
    agents, results = by_agent(episodes), {}

    def play(skip_seen: bool) -> tuple[dict[str, list[EpisodeScore]], dict[str, Any]]:
        scores = {}
        for name, contender in contenders.items():
            log.info("Replaying %d episodes: %s, given %s.", len(episodes), contender.label, contender.input)
            scores[name] = replay(contender.retriever, episodes, config.eval.k, skip_seen)
        return scores, {
            name: {
                "retriever": label,
                "input": given,
                **breakdown(episodes, scores[name], agents, config.seed, scores[BASELINE]),
            }
            for name, (label, given, _) in contenders.items()
        }

    scores, replayed = play(skip_seen=False)
    if named := {agent: rows for agent, rows in agents.items() if _hits_are_named([episodes[row] for row in rows])}:
        logged = [score_logged_hits(episode, config.eval.k) for episode in episodes]
        summary = breakdown(episodes, logged, named, config.seed, scores[BASELINE])
        results["logged"] = {"retriever": "Hits in the logs", "input": "as logged", **summary}
    results |= replayed

    def against_best(name: str, rivals: Iterable[str]) -> dict[str, Any]:
        rival = max(rivals, key=lambda other: results[other]["recall"])
        paired = breakdown(episodes, scores[name], agents, config.seed, scores[rival])
        each = {agent: {key: found[key] for key in _PAIRED} for agent, found in paired["agents"].items()}
        return {"of": name, "over": rival, **{key: paired[key] for key in _PAIRED}, "agents": each}

    saved = "tuned_dense" if config.search.mode == "dense" else "tuned_hybrid"
    untrained = (name for name in scores if name.startswith("untrained") and name != "untrained_hybrid")
    changes = changed_steps(episodes, scores[BASELINE], scores[saved], base_index.title)
    return {
        "baseline": BASELINE,
        "results": results,
        "skip_seen": play(skip_seen=True)[1] if config.search.skip_seen else None,
        "comparisons": {
            "tuning": against_best("tuned_dense", untrained),
            "lead": against_best(saved, (name for name in scores if not name.startswith("tuned"))),
        },
        "changes": {"from": BASELINE, "to": saved, **changes},
        "inputs": asdict(tuned_inputs),
        "per_episode": {name: [score.recall for score in values] for name, values in scores.items()},
    }


def _contenders(
    base_index: Index, run: Path, account: Account, episodes: Sequence[Episode]
) -> tuple[dict[str, _Contender], InputCounts]:
    """Both models are loaded from disk, so the scores are those of what was saved."""
    config, search = account.config, account.config.search
    index, run_config = open_folder(run, Config(encoder=config.encoder))
    base, encoder = load_query_encoder(base_index, config), load_query_encoder(index, run_config)
    context, weight, fusion = encoder_context(encoder, config), search.bm25_weight, saved_fusion(encoder.card, config)
    inputs = {"query": "query", "reasoning": "reasoning"}
    if any(episode.trajectory.question for episode in episodes):
        inputs["question_reasoning"] = FULL_CONTEXT
    if context not in inputs.values():
        inputs["context"] = context
    bm25 = {given: Bm25Retriever(base_index, given) for given in inputs.values()}
    untrained = {given: DenseRetriever(base_index, base, given, cache={}) for given in ("query", "reasoning", context)}
    tuned = DenseRetriever(index, encoder, context, cache={})
    uncounted = DenseRetriever(index, encoder, context, tuned.cache)

    contenders = {}
    if search.remote or search.extras:
        first_stage = RemoteRetriever(base_index, config) if search.remote else untrained["query"]
        label = " + ".join(["Remote" if search.remote else "Untrained", *search.extras])
        given = "whole request" if search.remote and search.remote_protocol == "agentir" else "query"
        contenders["configured"] = _Contender(label, given, with_baselines(first_stage, account))
    for label, retrievers in (("BM25", bm25), ("Untrained", untrained)):
        for name, given in inputs.items():
            if given in retrievers:
                contenders[f"{label.lower()}_{name}"] = _Contender(label, describe_context(given), retrievers[given])
    plain, words = HybridRetriever(untrained["query"], bm25["reasoning"], weight), describe_context(context)
    contenders["untrained_hybrid"] = _Contender("Untrained + BM25", "query; reasoning to BM25", plain)
    if context != "query":
        contenders["tuned_query"] = _Contender("Tuned", "query", DenseRetriever(index, encoder, "query", cache={}))
    contenders["tuned_dense"] = _Contender("Tuned", words, tuned)
    if fusion:
        contenders["tuned_fixed"] = _Contender("Tuned + BM25", words, HybridRetriever(uncounted, bm25[context], weight))
    label = "Tuned + learned fusion" if fusion else "Tuned + BM25"
    contenders["tuned_hybrid"] = _Contender(label, words, HybridRetriever(uncounted, bm25[context], weight, fusion))
    return contenders, tuned.counts


def _hits_are_named(episodes: Sequence[Episode]) -> bool:
    named = [any(hit.id for hit in step.hits) for e in episodes for step in e.trajectory.steps if step.is_search]
    return bool(named) and sum(named) >= _NAMED_SHARE * len(named)
