"""Takes a store's documents and vectors out."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from agentir.errors import AgentIRError
from agentir.records import Document
from agentir.stores.base import Store
from agentir.util.linefile import LineFile, write_lines


class Download(NamedTuple):
    documents: LineFile[Document]
    vectors: Path  # a .npy file, with a row for each document


@contextmanager
def downloaded(store: Store) -> Iterator[Download]:
    """Both go to temporary files, so that a large store need not fit in memory."""
    with tempfile.TemporaryDirectory(prefix="agentir-") as name, tempfile.TemporaryFile() as numbers:
        folder = Path(name)
        write_lines(folder / "documents.jsonl", _documents(store, numbers))
        documents = LineFile(folder / "documents.jsonl", Document)
        shape = (len(documents), numbers.tell() // 4 // len(documents))
        numbers.seek(0)
        with (folder / "vectors.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            shutil.copyfileobj(numbers, file)
        yield Download(documents, folder / "vectors.npy")


def _documents(store: Store, numbers: BinaryIO) -> Iterator[Document]:
    ids: set[str] = set()
    shape = None
    for document, vector in store.read():
        shape = shape or vector.shape
        if document.id in ids:
            raise AgentIRError(
                f"{store.collection}: the id '{document.id}' is repeated. Name a unique field in store.id."
            )
        if vector.ndim != 1 or vector.shape != shape:
            raise AgentIRError(
                f"{store.collection}: the vector of '{document.id}' has another shape. Give all one width."
            )
        ids.add(document.id)
        numbers.write(vector.astype("<f4").tobytes())
        yield document
    if not ids:
        raise AgentIRError(f"{store.collection} holds no document with a vector. Check the store's settings.")
