"""The README of a saved model whose weights were tuned, for people who use it without agentir."""

from pathlib import Path

import yaml

from agentir.encoders.card import read_card
from agentir.fitting.summary import FitSummary
from agentir.settings import template_fields
from agentir.util.text import percent

MODEL_CARD = "README.md"

_TEXT = """---
{metadata}---

# A retriever for a search agent

agentir tuned this model from `{base}` on {rows:,} searches.

## Input

Fill in this template, and keep the result under {tokens} tokens by cutting the oldest reasoning first.

```python
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("path/to/this/folder")
template = {template!r}
vector = model.encode_query(template.format({fields}))
```

{documents} Compare vectors by cosine.

## Scores

These are for dense search with that input, on {questions:,} held-out questions. Those also picked the epoch{pool}, so
the scores are a little high. The run's report has the scores on test questions.

| Model | Step recall | Episode recall |
|---|---:|---:|
| The base | {scores[0]} |
| This one | {scores[1]} |
"""
_SAME_VECTORS = "It was trained against the base model's document vectors, so keep those in your database."
_NEW_VECTORS = "Encode your documents again, with `model.encode_document`."


def write_model_card(folder: Path, base: str, summary: FitSummary) -> None:
    card = read_card(str(folder))
    assert card
    is_local = Path(base).is_dir()
    metadata = {"library_name": "sentence-transformers", "pipeline_tag": "sentence-similarity"}
    by_epoch = {each.epoch: f"{percent(each.step_recall)} | {percent(each.recall)}" for each in summary.validation}
    text = _TEXT.format(
        metadata=yaml.safe_dump(metadata | ({} if is_local else {"base_model": base})),
        base=Path(base).name if is_local else base,
        rows=summary.rows,
        tokens=card.query_tokens,
        template=card.template,
        fields=", ".join(f'{field}="..."' for field in template_fields(card.template)),
        documents=_SAME_VECTORS if card.tunes_queries_only else _NEW_VECTORS,
        questions=summary.validation_questions,
        pool="" if card.tunes_queries_only else " and searched only a pool of near misses",
        scores=[by_epoch[0], by_epoch[summary.best_epoch]],
    )
    (folder / MODEL_CARD).write_text(text, encoding="utf-8")
