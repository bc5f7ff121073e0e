"""The training peer: `SentenceTransformerTrainer` with `MultipleNegativesRankingLoss`, on agentir's rows."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from agentir.context import FULL_CONTEXT, TEMPLATES, render
from agentir.records import Example, SearchRequest

BATCH, LEARNING_RATE = 8, 2e-5


def query_text(model: SentenceTransformer, request: SearchRequest) -> str:
    """The input that agentir trains on, so that the peer too keeps the query of a long request."""

    def count(text: str) -> int:
        return len(model.tokenizer(text, verbose=False).input_ids)

    return render(request, TEMPLATES[FULL_CONTEXT], budget=model.max_seq_length, count_tokens=count).text


def train_peer(
    model: SentenceTransformer,
    examples: Sequence[Example],
    text_of: Callable[[str], str],
    epochs: int,
    negatives: int,
    temperature: float = 0.05,
    **options: Any,
) -> None:
    rows = [
        {
            "anchor": query_text(model, example.request),
            "positive": text_of(max(example.positives, key=example.positives.__getitem__)),
            **{f"negative_{number}": text_of(key) for number, key in enumerate(example.negatives[:negatives])},
        }
        for example in examples
    ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = SentenceTransformerTrainingArguments(
            folder,
            num_train_epochs=epochs,
            warmup_steps=0.1,
            save_strategy="no",
            report_to="none",
            **{"per_device_train_batch_size": BATCH, "learning_rate": LEARNING_RATE} | options,
        )
        loss = MultipleNegativesRankingLoss(model, scale=1 / temperature)
        SentenceTransformerTrainer(model, arguments, train_dataset=Dataset.from_list(rows), loss=loss).train()
