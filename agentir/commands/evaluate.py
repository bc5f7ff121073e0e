"""`agentir eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from agentir.commands.assembly import open_folder, open_retriever
from agentir.commands.episodes import read_book, read_episodes, scorable
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.evaluation.ranking import score_ranking
from agentir.evaluation.replay import breakdown, by_agent, replay
from agentir.formats.questions import read_beir
from agentir.retrievers.retrievers import DenseRetriever, HybridRetriever


def evaluate(folder: Path, config: Config, beir: Path | None, split: str, skip_own_id: bool) -> dict[str, Any]:
    if bool(beir) == bool(config.logs):
        raise AgentIRError("Give either --logs, to replay episodes, or --beir, to score ranked lists.")
    index, config = open_folder(folder, config)
    described = {"mode": config.search.mode, "k": config.eval.k}
    if beir:
        questions, qrels = read_beir(beir, split, index.source_rows)
        return score_ranking(open_retriever(index, config), questions, qrels, config.eval.k, skip_own_id) | described

    book = read_book(config.questions, config.qrels, index.documents)
    episodes, logs = read_episodes(config.logs, [book], index.documents, config)
    episodes, evidence = scorable(episodes, index)
    retriever = open_retriever(index, config.changed({"search": {"skip_seen": False}}))  # that would skip logged hits
    scores = replay(retriever, episodes, config.eval.k, config.search.skip_seen)
    result = breakdown(episodes, scores, by_agent(episodes), config.seed) | {"skip_seen": config.search.skip_seen}
    dense = retriever.dense if isinstance(retriever, HybridRetriever) else retriever
    inputs = asdict(dense.counts) if isinstance(dense, DenseRetriever) else None
    return result | described | {"evidence": evidence, "inputs": inputs, "logs": logs}
