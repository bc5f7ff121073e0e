"""A Qdrant collection, on a server or in a local folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from agentir.errors import AgentIRError, ServiceError, import_extra
from agentir.records import Document
from agentir.settings import read_key
from agentir.stores.base import BATCH, MARK, Store, VectorsOf, not_ours

_KEY_VARIABLE = "QDRANT_API_KEY"


class Qdrant(Store):
    """A document's id is its payload's `id`, or else its point's."""

    def __init__(self, url: str, collection: str, **settings: Any) -> None:
        super().__init__(url, collection, **settings)
        qdrant = import_extra("qdrant_client", "qdrant")
        place = str(self.settings.url)
        self._models = qdrant.models
        self._key = read_key(_KEY_VARIABLE)
        if "://" not in place and not Path(place).is_dir():
            raise AgentIRError(f"{place} is no folder. Give a postgresql:// URL, or Qdrant's URL or folder.")
        with self._explained():
            if "://" in place:
                self._client = qdrant.QdrantClient(url=place, api_key=self._key or None, check_compatibility=False)
            else:
                self._client = qdrant.QdrantClient(path=place, force_disable_check_same_thread=True)

    def close(self) -> None:
        """A local folder is open to one client at a time."""
        self._client.close()

    def read(self) -> Iterator[tuple[Document, np.ndarray]]:
        for points in self._pages(with_vectors=True):
            for point in points:
                vector = point.vector.get(self._vector) if isinstance(point.vector, dict) else point.vector
                if vector is not None:
                    yield self._document(self._id(point), point.payload or {}), np.array(vector, dtype=np.float32)

    def write(self, name: str, dimension: int, vectors_of: VectorsOf) -> int:
        """The new collection has the points' ids and payloads, and their payload indexes."""
        models = self._models
        written = 0
        with self._explained():
            schema = self._client.get_collection(self.collection).payload_schema
            self._create(name, dimension)
            for field, index in schema.items():
                self._client.create_payload_index(name, field, index.params or index.data_type)
            for points in self._pages(with_vectors=False):
                vectors = vectors_of(list(map(self._id, points)))
                known = [point for point in points if self._id(point) in vectors]
                new = [
                    models.PointStruct(id=p.id, vector=vectors[self._id(p)].tolist(), payload=p.payload) for p in known
                ]
                if new:
                    self._client.upsert(name, new)
                written += len(new)
        return written

    def nearest(self, vector: np.ndarray, k: int) -> list[str]:
        with self._explained():
            found = self._client.query_points(
                self.collection, vector.tolist(), using=self._vector or None, limit=k, with_payload=[self.settings.id]
            )
        return list(map(self._id, found.points))

    def _create(self, name: str, dimension: int) -> None:
        if self._client.collection_exists(name):
            is_ours = (self._client.get_collection(name).config.metadata or {}).get("format") == MARK
            if name == self.collection or not is_ours:
                raise not_ours(name)
            self._client.delete_collection(name)
        vectors = self._models.VectorParams(size=dimension, distance=self._models.Distance.COSINE)
        self._client.create_collection(name, vectors, metadata={"format": MARK})

    def _pages(self, with_vectors: bool) -> Iterator[list[Any]]:
        offset = None
        while True:
            with self._explained():
                points, offset = self._client.scroll(
                    self.collection, limit=BATCH, offset=offset, with_vectors=with_vectors
                )
            yield points
            if offset is None:
                return

    def _id(self, point: Any) -> str:
        return str((point.payload or {}).get(self.settings.id, point.id))

    @cached_property
    def _vector(self) -> str:
        """Empty for a collection's one unnamed vector."""
        with self._explained():
            vectors = self._client.get_collection(self.collection).config.params.vectors
        return self._chosen_vector(list(vectors) if isinstance(vectors, dict) else [""])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from qdrant_client.http.exceptions import ApiException

        try:
            yield
        except AgentIRError:
            raise
        except (ApiException, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            cause = cause.replace(self._key, "[key]") if self._key else cause
            raise ServiceError("server_error", f"Qdrant: {cause[:300]}. Check the store's settings.") from None
