"""The benchmarks' inputs: the HotpotQA files under AGENTIR_DATA, padded corpora, and a random large model."""

import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import agentir
from agentir.documents.corpus import read_corpus
from agentir.evaluation.replay import score_results, search_excluding
from agentir.evaluation.summary import Scored
from agentir.index.index import Index
from agentir.protocols import Retriever
from agentir.records import Document, Episode, Example, SearchRequest, Step, Trajectory
from agentir.util.linefile import write_lines

_WORDS = [f"w{number}" for number in range(5000)]
_QWEN3_SHAPES = {"4B": (2560, 9728, 36, 32, 8), "0.6B": (1024, 3072, 28, 16, 8), "tiny": (32, 64, 2, 2, 1)}


def data_folder() -> Path:
    if not os.environ.get("AGENTIR_DATA"):
        raise SystemExit("Set AGENTIR_DATA to the folder that holds hotpot/, musique/ and bank/.")
    return Path(os.environ["AGENTIR_DATA"])


def hotpot() -> Path:
    return data_folder() / "hotpot"


def passages(count: int, generated: bool) -> list[Document]:
    """A sample of the real corpus, or else random words in lengths that are spread as real ones are."""
    chance = random.Random(0)
    if not generated:
        return chance.sample(read_corpus(str(hotpot() / "corpus.jsonl")), count)
    lengths = (int(chance.lognormvariate(5, 0.7)) + 5 for _ in range(count))
    return [Document(str(number), " ".join(chance.choices(_WORDS, k=n))) for number, n in enumerate(lengths)]


def rows_over(documents: list[Document]) -> list[Example]:
    """A row for every eight passages. None is in two rows, so encoding each only once is no advantage."""
    rows = []
    for start in range(0, len(documents) - 7, 8):
        positive, *negatives = documents[start : start + 8]
        words = positive.text.split()
        episode = Trajectory(positive.id, steps=(Step(" ".join(words[:6]), " ".join(words[:60])),))
        rows.append(Example(episode, 0, {positive.id: 1}, tuple(other.id for other in negatives), (), "benchmark"))
    return rows


def hotpot_episodes(index: Index) -> list[Episode]:
    return agentir.read_episodes(hotpot() / "logs.test.jsonl", index, questions=hotpot() / "questions.test.jsonl")


def hotpot_requests(index: Index) -> list[SearchRequest]:
    return [request for episode in hotpot_episodes(index) for request in episode.requests]


def step_recalls(retriever: Retriever, episodes: Sequence[Episode]) -> Scored:
    """Step recall alone, which takes half of a whole replay's searches."""
    scores = []
    for episode in episodes:
        requests = [replace(request, exclude=request.seen_sources) for request in episode.requests]
        wanted = [request for request in requests if episode.evidence.keys() - request.exclude]
        found = search_excluding(retriever, wanted, 5) + [[]] * (len(requests) - len(wanted))
        results = [[hit.source_id for hit in hits] for hits in found]
        scores.append(score_results(episode, results, results, results, k=5))
    return Scored(episodes, scores)


def write_padded(index: Index, count: int, folder: Path, words_each: int) -> tuple[Path, Path]:
    """The index's corpus and vectors, padded to `count`, with metadata to filter by.

    A padding document joins `words_each` words from each of three random ones, and its vector is their normalised mean.
    Its title has a word from each of two of theirs, so that requests and hits name it by chance.
    """
    real = [Document(document.id, document.text, document.title) for document in index.documents]
    vectors = index.vectors(range(len(index)))
    triples = np.random.default_rng(0).integers(len(real), size=(count - len(real), 3))
    openings = [" ".join(document.content.split()[:words_each]) for document in real]

    def documents() -> Iterator[Document]:
        yield from real
        for number, triple in enumerate(triples.tolist()):
            title = " ".join([*real[triple[0]].title.split()[:1], *real[triple[1]].title.split()[-1:]])
            yield Document(f"padding-{number}", " ".join(openings[row] for row in triple), title)

    corpus = folder / f"corpus-{count}.jsonl"
    parts = ({"half": row % 2, "part": row % 100, "small": row % 10_000} for row in range(count))
    write_lines(corpus, (replace(document, metadata=part) for document, part in zip(documents(), parts, strict=True)))
    stored = np.lib.format.open_memmap(
        path := folder / f"vectors-{count}.npy", "w+", np.float32, (count, vectors.shape[1])
    )
    stored[: len(real)] = vectors
    for start in range(0, len(triples), 10_000):
        sums = vectors[triples[start : start + 10_000]].sum(1)
        stored[len(real) + start :][: len(sums)] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    stored.flush()
    return corpus, path


def write_random_qwen3(folder: Path, size: str) -> str:
    """Random weights in the shape of a Qwen3-Embedding, and a tokenizer that makes one token of each word."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModel, PreTrainedTokenizerFast, Qwen3Config

    width, inner, layers, heads, shared_heads = _QWEN3_SHAPES[size]
    full_size = size != "tiny"
    config = Qwen3Config(
        vocab_size=151_665 if full_size else len(_WORDS) + 2,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared_heads,
        head_dim=128 if full_size else 16,
        max_position_embeddings=40_960,
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModel.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<pad>", "<unk>", *_WORDS])}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>").save_pretrained(folder)
    modules = [Transformer(str(folder), max_seq_length=8192), Pooling(width, pooling_mode="lasttoken")]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)
    torch.cuda.empty_cache()
    return str(folder)
