"""Which context each untrained side should read."""

from statistics import fmean, median
from typing import NamedTuple

from agentir.context import FULL_CONTEXT
from agentir.retrievers.bm25 import BM25
from agentir.settings import Context
from agentir.training.selection.trial import Recalls, Trial

_LONG_QUESTION_WORDS = 100  # in one text with the query, such a question drowns it


class Side(NamedTuple):
    best: Context
    recalls: dict[Context, Recalls]  # from the barest context to the fullest

    def best_first(self) -> list[Context]:
        return sorted(self.recalls, key=lambda context: -fmean(self.recalls[context]))


class Inputs(NamedTuple):
    dense: Side
    bm25: Side


def choose_inputs(trial: Trial) -> Inputs:
    question_words = [len(search.request.question.split()) for search in trial.searches]
    if trial.options.context != "auto":
        for_bm25 = for_dense = [trial.options.context]
    elif 2 * question_words.count(0) > len(question_words):
        for_bm25 = for_dense = ["query", "reasoning"]
    else:
        for_bm25 = ["query", "reasoning", "question", FULL_CONTEXT]
        for_dense = ["query", "reasoning"] if median(question_words) > _LONG_QUESTION_WORDS else for_bm25
    dense = {context: trial.validation.of(trial.dense(context)) for context in for_dense}
    bm25 = {context: trial.validation.of(BM25(trial.index, context)) for context in for_bm25}
    return Inputs(Side(trial.highest("context", dense), dense), Side(trial.highest("bm25_context", bm25), bm25))
