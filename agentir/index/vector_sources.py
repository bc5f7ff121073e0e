"""Where an index's new vectors come from: this process, a Ray cluster, or the user's file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentir.encoders.base import TextEncoder
from agentir.errors import AgentIRError
from agentir.records import Document
from agentir.settings import VectorSettings
from agentir.stores.base import AS_EMBEDDED
from agentir.util.cluster import connected
from agentir.util.linefile import LineFile

Advance = Callable[[int], object]

_CHECKED_VECTORS, _LEAST_COSINE = 8, 0.95


class Batch(NamedTuple):
    rows: list[int]
    documents: list[Document]


Source = Callable[[Iterable[Batch], Advance], Iterator[tuple[Batch, np.ndarray]]]


def vector_source(documents: Sequence[Document], encoder: TextEncoder, settings: VectorSettings) -> Source:
    if settings.file:
        return _VectorFile(settings.file, documents, encoder, settings.check_file)
    if settings.ray and encoder.can_travel:
        return partial(_encode_on_ray, encoder, settings)
    return lambda batches, advance: ((batch, encoder.encode_documents(batch.documents, advance)) for batch in batches)


class _VectorFile:
    def __init__(self, path: str, documents: Sequence[Document], encoder: TextEncoder, check: bool) -> None:
        self._path = path
        wanted = (len(documents), encoder.dimension)
        found = self._open()
        if found.shape != wanted or found.dtype.kind != "f":
            raise AgentIRError(
                f"{path} holds {found.dtype} of shape {found.shape}, and the corpus and model need floats of shape "
                f"{wanted}: a row for each document or passage, in order. If another model made them, name it with "
                "--model, and with --embeddings URL if it is hosted."
            )
        if check:
            rows = list(range(min(_CHECKED_VECTORS, len(documents))))
            as_embedded = Path(path).with_name(AS_EMBEDDED)
            texts = LineFile(as_embedded, Document) if as_embedded.is_file() else documents
            sample = Batch(rows, [texts[row] for row in rows])
            cosine = (self._read(sample) * encoder.encode_documents(sample.documents)).sum(1).mean()
            if cosine < _LEAST_COSINE:
                raise AgentIRError(
                    f"The first vectors in {path} are not what '{encoder.name}' gives their documents (cosine "
                    f"{cosine:.2f}). Check --model, its prefix and the rows' order, or set vectors.check_file=false."
                )

    def __call__(self, batches: Iterable[Batch], advance: Advance) -> Iterator[tuple[Batch, np.ndarray]]:
        for batch in batches:
            yield batch, self._read(batch)
            advance(len(batch.rows))

    def _open(self) -> np.ndarray:
        """Mapped afresh for each read, so that the pages read do not stay in memory."""
        try:
            return np.lib.format.open_memmap(self._path, mode="r")
        except (OSError, ValueError) as error:
            raise AgentIRError(f"{self._path}: not a whole .npy file ({error}). Write it with numpy.save.") from None

    def _read(self, batch: Batch) -> np.ndarray:
        vectors = np.asarray(self._open()[batch.rows], dtype=np.float32)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        bad = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))
        if len(bad):
            raise AgentIRError(
                f"{self._path}: row {batch.rows[bad[0]]}, for the document '{batch.documents[bad[0]].id}', is all "
                "zeros or holds NaN or infinity. Mend it."
            )
        return vectors / lengths


def _encode_on_ray(
    encoder: TextEncoder, settings: VectorSettings, batches: Iterable[Batch], advance: Advance
) -> Iterator[tuple[Batch, np.ndarray]]:
    """A task for each shard. Vectors come back to this process, so the workers need no shared disk."""
    running: dict[Any, Batch] = {}
    with connected(str(settings.ray)) as ray:
        resource = "GPU" if ray.cluster_resources().get("GPU") and encoder.settings.device != "cpu" else "CPU"
        task = ray.remote(num_gpus=int(resource == "GPU"), max_calls=0, max_retries=5)(_encode_in_worker)
        stream = iter(batches)
        while True:
            while len(running) < 2 * ray.cluster_resources().get(resource, 1) and (batch := next(stream, None)):
                running[task.remote(encoder, batch.documents)] = batch
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            advance(len(running[done].rows))
            yield running.pop(done), ray.get(done)


def _encode_in_worker(encoder: TextEncoder, documents: list[Document]) -> np.ndarray:
    return encoder.encode_documents(documents)
