"""Two ways to order candidates by reading them. Rerankers and oracles share both."""

import math
import re
import threading
from collections.abc import Sequence
from typing import TypeVar

from agentir.errors import AgentIRError, ServiceError
from agentir.llm.prompter import Prompter
from agentir.protocols import Scorer
from agentir.records import Document, SearchRequest
from agentir.settings import EncoderSettings, RankSettings
from agentir.util.text import TokenCounter

T = TypeVar("T")

_LISTWISE_PROMPT = """{task}

{passages}

Rank all {count} passages, best first. Reply with their numbers and nothing else, in the form [2] > [1]."""
_RERANK_TASK = "Here are passages found for this search query: {query}\nThe best passage is the most relevant to it."
_NUMBER = re.compile(r"\[(\d{1,6})\]")
_PAIR_CHARACTERS = 8_000


def in_order(items: Sequence[T], scores: Sequence[float]) -> list[tuple[T, float]]:
    return sorted(zip(items, scores, strict=True), key=lambda pair: -pair[1])


def checked_scores(scorer: Scorer, request: SearchRequest, documents: Sequence[Document]) -> list[float] | None:
    return one_score_each(scorer.score(request, documents), len(documents), scorer)


def one_score_each(given: Sequence[float] | None, count: int, source: object) -> list[float] | None:
    if given is None:
        return None
    scores = [float(score) for score in given]
    if len(scores) != count or not all(map(math.isfinite, scores)):
        raise AgentIRError(
            f"{type(source).__name__} gave {len(scores)} score(s) for {count} document(s). "
            "Return one finite number for each, or None."
        )
    return scores


def parse_ranking(reply: str, count: int) -> list[int] | None:
    """Positions, best first, with those left out at the end. A reply that names none is no ranking."""
    named = [number - 1 for number in map(int, _NUMBER.findall(reply)) if 1 <= number <= count]
    return list(dict.fromkeys([*named, *range(count)])) if named else None


def numbered_passages(documents: Sequence[Document], tokens: TokenCounter, snippet_tokens: int) -> str:
    """A line for each. Footnote marks such as [3] would be mistaken for passage numbers."""
    snippets = (" ".join(tokens.head(document.content, snippet_tokens).split()) for document in documents)
    unmarked = (_NUMBER.sub(r"(\1)", snippet) for snippet in snippets)
    return "\n".join(f"[{number}] {snippet}" for number, snippet in enumerate(unmarked, 1))


class ListwiseScorer:
    def __init__(self, prompter: Prompter, settings: RankSettings, tokens: TokenCounter) -> None:
        self._prompter = prompter
        self._settings = settings
        self._tokens = tokens

    def score(self, request: SearchRequest, documents: Sequence[Document]) -> list[float] | None:
        return self.score_for(_RERANK_TASK.format(query=request.query), documents)

    def score_for(self, task: str, documents: Sequence[Document]) -> list[float] | None:
        """Minus each text's rank, or None if the model gave no ranking.

        A long list is read in half-overlapping windows from its end, which carries the best to the front.
        """
        order = list(range(len(documents)))
        size = self._settings.window
        for start in [*range(len(order) - size, 0, -(size // 2)), 0] if len(order) > 1 else []:
            window = order[start : start + size]
            ranking = self._rank(task, [documents[position] for position in window])
            if ranking is None:
                return None
            order[start : start + size] = [window[position] for position in ranking]
        return [-float(order.index(position)) for position in range(len(documents))]

    def _rank(self, task: str, documents: Sequence[Document]) -> list[int] | None:
        passages = numbered_passages(documents, self._tokens, self._settings.snippet_tokens)
        prompt = _LISTWISE_PROMPT.format(task=task, passages=passages, count=len(documents))
        try:
            return self._prompter.ask(
                prompt, lambda reply: parse_ranking(reply, len(documents)), "Give only numbers in brackets."
            )
        except ServiceError as error:
            if error.status == "context_overflow":
                raise AgentIRError(f"{error} Lower rank.window or rank.snippet_tokens.") from None
            raise


class CrossEncoderScorer:
    def __init__(self, model: str, settings: EncoderSettings) -> None:
        from sentence_transformers import CrossEncoder

        from agentir.encoders.models import load_model

        self._model = load_model(model, settings, CrossEncoder)
        self._lock = threading.Lock()

    def score(self, request: SearchRequest, documents: Sequence[Document]) -> list[float]:
        """The model's logits for the query."""
        import torch

        pairs = [(request.query[:_PAIR_CHARACTERS], document.content[:_PAIR_CHARACTERS]) for document in documents]
        with self._lock:
            scores = self._model.predict(
                pairs, batch_size=8, activation_fn=torch.nn.Identity(), show_progress_bar=False
            )
        return [float(score) for score in scores]
