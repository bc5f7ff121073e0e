"""Two ways to order candidates by reading them. Rerankers and oracles share both."""

import re
import threading
from collections.abc import Sequence
from typing import TypeVar

from agentir.config import Config
from agentir.errors import AgentIRError, ServiceError
from agentir.llm.account import Account, Asker
from agentir.util.text import TokenCounter

T = TypeVar("T")

_LISTWISE_PROMPT = """{task}

{passages}

Rank all {count} passages, best first. Reply with their numbers and nothing else, in the form [2] > [1]."""
_NUMBER = re.compile(r"\[(\d{1,6})\]")
_PAIR_CHARACTERS = 8_000


def in_order(items: Sequence[T], scores: Sequence[float]) -> list[tuple[T, float]]:
    return sorted(zip(items, scores, strict=True), key=lambda pair: -pair[1])


def parse_ranking(reply: str, count: int) -> list[int] | None:
    """Positions, best first, with those left out at the end. A reply that names none is no ranking."""
    named = [number - 1 for number in map(int, _NUMBER.findall(reply)) if 1 <= number <= count]
    return list(dict.fromkeys([*named, *range(count)])) if named else None


class ListwiseRanker:
    def __init__(self, account: Account) -> None:
        self._asker, self._config = Asker(account, "helper"), account.config.rank
        self._tokens = TokenCounter(account.config.agent.tokenizer)

    def score(self, task: str, texts: Sequence[str]) -> list[float] | None:
        """Minus each text's rank, or None if the model gave no ranking.

        A long list is read in half-overlapping windows from its end, which carries the best to the front.
        """
        # Footnote marks such as [3] would be mistaken for passage numbers.
        snippets = [
            _NUMBER.sub(r"(\1)", " ".join(self._tokens.head(t, self._config.snippet_tokens).split())) for t in texts
        ]
        order, size = list(range(len(texts))), self._config.window
        for start in [*range(len(texts) - size, 0, -(size // 2)), 0] if len(texts) > 1 else []:
            window = order[start : start + size]
            if (ranking := self._rank(task, [snippets[position] for position in window])) is None:
                return None
            order[start : start + size] = [window[position] for position in ranking]
        return [-float(order.index(position)) for position in range(len(texts))]

    def _rank(self, task: str, snippets: Sequence[str]) -> list[int] | None:
        passages = "\n".join(f"[{number}] {snippet}" for number, snippet in enumerate(snippets, 1))
        prompt = _LISTWISE_PROMPT.format(task=task, passages=passages, count=len(snippets))
        try:
            return self._asker.ask(
                prompt, lambda reply: parse_ranking(reply, len(snippets)), "Give only numbers in brackets."
            )
        except ServiceError as error:
            if error.status == "context_overflow":
                raise AgentIRError(f"{error} Lower rank.window or rank.snippet_tokens.") from None
            raise


class CrossEncoderRanker:
    def __init__(self, config: Config) -> None:
        from sentence_transformers import CrossEncoder

        from agentir.encoders.models import load_model

        self._model = load_model(config.rank.cross_encoder, config.encoder, CrossEncoder)
        self._lock = threading.Lock()

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """The model's logits."""
        import torch

        pairs = [(query[:_PAIR_CHARACTERS], text[:_PAIR_CHARACTERS]) for text in texts]
        with self._lock:
            scores = self._model.predict(
                pairs, batch_size=8, activation_fn=torch.nn.Identity(), show_progress_bar=False
            )
        return [float(score) for score in scores]
