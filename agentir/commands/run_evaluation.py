"""The evaluation stage of `agentir run`: replays the test episodes, and says where any gain comes from."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from agentir.commands.contenders import BASELINE, WITH_LAST_STAGE, Contender, Contenders
from agentir.config import Config
from agentir.evaluation.changes import changed_steps
from agentir.evaluation.comparison import replay_all
from agentir.evaluation.replay import score_logged_hits
from agentir.evaluation.summary import Scored, by_agent
from agentir.index.index import Index
from agentir.records import Episode

_BEST_HYBRID = "untrained_hybrid_best"
_NAMED_SHARE = 0.8  # of an agent's searches must have a hit in the corpus, or its logged hits are not scored


def evaluate_run(
    contenders: Contenders, episodes: Sequence[Episode], trained_on: Collection[str], index: Index, config: Config
) -> dict[str, Any]:
    k = config.eval.k

    def replayed(some: Iterable[Contender], skip_own: bool = False) -> dict[str, Scored]:
        retrievers = {contender.name: contender.retriever for contender in some}
        return replay_all(retrievers, episodes, k=k, seed=config.seed, trained_on=trained_on, skip_own=skip_own)

    everyone = contenders.all()
    scored = replayed(everyone)
    hybrids = contenders.untrained_hybrids(lambda name: scored[name].step_recall)
    scored_hybrids = replayed(hybrids)
    best_hybrid = max(hybrids, key=lambda hybrid: scored_hybrids[hybrid.name].step_recall)
    scored[_BEST_HYBRID] = scored_hybrids[best_hybrid.name]
    everyone.append(best_hybrid._replace(name=_BEST_HYBRID))
    listed = {contender.name: contender for contender in sorted(everyone, key=lambda each: each.kind != "rival")}
    results = _logged_hits(scored[BASELINE], k) | _results(listed, scored)
    skipping = _results(listed, replayed(everyone, skip_own=True)) if config.search.skip_seen else None

    def best_of(names: Sequence[str]) -> str:
        return max(names, key=lambda name: results[name]["step_recall"])

    saved = contenders.saved
    rivals = [name for name, contender in listed.items() if contender.kind == "rival"]
    best_rival = best_of(rivals)
    best_dense = best_of([name for name in rivals if name.startswith("untrained") and "hybrid" not in name])
    requests = [request for episode in episodes for request in episode.requests]
    return {
        "metric": "step_recall",
        "baseline": BASELINE,
        "saved": saved,
        "results": results,
        "skip_seen": skipping,
        "comparisons": {
            "tuning": _paired(scored, "tuned_dense", best_dense),
            "lead": _paired(scored, saved, best_rival),
        },
        "sources": _sources(scored, best_rival, contenders.tuned_the_encoder),
        "removals": _removals(scored, contenders.first_stage),
        "changes": {
            "from": best_rival,
            "to": saved,
            **changed_steps(scored[best_rival], scored[saved], k, index.title),
        },
        "inputs": contenders.encoder.count_cuts(requests, contenders.context),
        "per_episode": {name: [score.recall for score in each.scores] for name, each in scored.items()},
        "per_episode_step_recall": {
            name: [score.step_recall for score in each.scores] for name, each in scored.items()
        },
    }


def _results(listed: Mapping[str, Contender], scored: Mapping[str, Scored]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "retriever": each.label,
            "input": each.input,
            "kind": each.kind,
            **scored[name].breakdown(scored[BASELINE]),
        }
        for name, each in listed.items()
    }


def _paired(scored: Mapping[str, Scored], name: str, rival: str) -> dict[str, Any]:
    ours = scored[name]
    theirs = scored[rival]
    agents = {agent: ours.subset(own).gain_over(theirs.subset(own)) for agent, own in by_agent(ours.episodes).items()}
    return {"of": name, "over": rival, **ours.gain_over(theirs), "agents": agents}


def _sources(scored: Mapping[str, Scored], best_rival: str, is_tuned: bool) -> list[dict[str, Any]]:
    """Each part's gain over the retriever that has all the parts before it."""
    stages = [("", best_rival)]
    if "no_documents" in scored:
        stages += [("Fusion", "no_documents"), ("The document side", "unprotected")]
        stages.append(("Protection for new evidence", "untrained_encoder"))
    else:
        stages.append(("Fusion", "untrained_encoder"))
    if is_tuned:
        stages.append(("Tuning the encoder", "tuned_hybrid"))
    if WITH_LAST_STAGE in scored:
        stages.append(("The last stage", WITH_LAST_STAGE))
    return [
        {"part": part, "of": name, "over": before, **scored[name].gain_over(scored[before])}
        for (_, before), (part, name) in pairwise(stages)
    ]


def _removals(scored: Mapping[str, Scored], first_stage: str) -> list[dict[str, Any]]:
    wholes = {
        "no_encoder": "tuned_hybrid",
        "untrained_encoder": "tuned_hybrid",
        "dense_unpointed": "tuned_dense",
        "dense_no_offsets": "tuned_dense",
        first_stage: WITH_LAST_STAGE,
    }
    return [
        {"of": name, "over": whole, **scored[name].gain_over(scored[whole])}
        for name, whole in wholes.items()
        if name in scored and whole in scored
    ]


def _logged_hits(baseline: Scored, k: int) -> dict[str, dict[str, Any]]:
    """For the agents whose logs name their hits."""
    episodes = baseline.episodes
    named = [own for own in by_agent(episodes).values() if _hits_are_named([episodes[number] for number in own])]
    if not named:
        return {}
    subset = baseline.subset(sorted(number for own in named for number in own))
    scores = [score_logged_hits(episode, k) for episode in subset.episodes]
    summary = Scored(subset.episodes, scores, subset.seed, subset.trained_on).breakdown(subset)
    return {"logged": {"retriever": "Hits in the logs", "input": "as logged", "kind": "logged", **summary}}


def _hits_are_named(episodes: Sequence[Episode]) -> bool:
    searches = [step for episode in episodes for step in episode.trajectory.steps if step.is_search]
    named = sum(any(hit.id for hit in step.hits) for step in searches)
    return bool(searches) and named >= _NAMED_SHARE * len(searches)
