"""A PostgreSQL table with pgvector columns."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from agentir.errors import AgentIRError, ServiceError, import_extra
from agentir.records import Document
from agentir.stores.base import BATCH, MARK, Store, VectorsOf, not_ours

_OPERATORS = {"cosine": "<=>", "dot": "<#>", "euclidean": "<->"}
_EF_SEARCH = (40, 1000)  # pgvector's default and limit; an HNSW index returns no more rows than this
_CONNECT_SECONDS = 10
_LONGEST_NAME = 63
_VECTOR_COLUMNS = """
    SELECT attname, col_description(attrelid, attnum) FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = %s::regclass AND NOT attisdropped AND typname IN ('vector', 'halfvec') ORDER BY attnum
"""


class Pgvector(Store):
    """`collection` is a table, which may be written `schema.table`. The password comes from PGPASSWORD or .pgpass."""

    def __init__(self, url: str, collection: str, **settings: Any) -> None:
        super().__init__(url, collection, **settings)
        self._psycopg = import_extra("psycopg", "pgvector")
        self._lock = threading.RLock()
        self._connection: Any = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def read(self) -> Iterator[tuple[Document, np.ndarray]]:
        query = self._sql(
            "SELECT {id}::text, to_jsonb(each) - %s::text[], {vector}::real[] FROM {table} AS each "
            "WHERE {vector} IS NOT NULL ORDER BY {id}",
            self._vector,
        )
        columns = list(self._vector_columns())
        with self._connected() as connection, connection.transaction(), connection.cursor("read", binary=True) as rows:
            for key, fields, vector in rows.execute(query, [columns]):
                fields["metadata"] = fields.pop("cmetadata", None) or fields.get("metadata")  # LangChain's name
                yield self._document(key, fields), np.array(vector, dtype=np.float32)

    def write(self, name: str, dimension: int, vectors_of: VectorsOf) -> int:
        """The table is locked only while the column is added. Its vectors appear together, in one transaction."""
        if not 0 < len(name.encode()) <= _LONGEST_NAME:
            raise AgentIRError(f"A column's name has 1 to {_LONGEST_NAME} bytes. Choose another.")
        self._add_column(name, dimension)
        update = self._sql("UPDATE {table} SET {vector} = %b::real[] WHERE {id} = %s", name)
        written = 0
        with self._connected() as connection, connection.transaction(), connection.cursor() as cursor:
            keys = iter(connection.execute(self._sql("SELECT {id}::text FROM {table}", name)).fetchall())
            while batch := [key for (key,) in islice(keys, BATCH)]:
                vectors = vectors_of(batch)
                cursor.executemany(update, [(vectors[key].tolist() if key in vectors else None, key) for key in batch])
                written += len(vectors)
        return written

    def nearest(self, vector: np.ndarray, k: int) -> list[str]:
        order = f"{{vector}} {_OPERATORS[self.settings.distance]} %s"
        query = self._sql(
            f"SELECT {{id}}::text FROM {{table}} WHERE {{vector}} IS NOT NULL ORDER BY {order} LIMIT %s", self._vector
        )
        with self._connected() as connection, connection.transaction():
            connection.execute("SELECT set_config('hnsw.ef_search', %s, true)", [str(np.clip(k, *_EF_SEARCH))])
            return [key for (key,) in connection.execute(query, [str(vector.tolist()), k])]

    def _add_column(self, name: str, dimension: int) -> None:
        if self._vector_columns().get(name) == MARK:
            return
        with self._connected() as connection:
            try:
                with connection.transaction():
                    connection.execute(self._sql(f"ALTER TABLE {{table}} ADD {{vector}} vector({dimension:d})", name))
                    connection.execute(self._sql(f"COMMENT ON COLUMN {{table}}.{{vector}} IS '{MARK}'", name))
            except self._psycopg.errors.DuplicateColumn:
                raise not_ours(name) from None

    @cached_property
    def _vector(self) -> str:
        columns = self._vector_columns()
        return self._chosen_vector(list(columns), [name for name, comment in columns.items() if comment == MARK])

    def _vector_columns(self) -> dict[str, str | None]:
        """Each one's comment, by its name."""
        with self._connected() as connection:
            table = self._sql("{table}", "").as_string(connection)
            return dict(connection.execute(_VECTOR_COLUMNS, [table]).fetchall())

    def _sql(self, template: str, vector: str) -> Any:
        from psycopg.sql import SQL, Identifier

        table = Identifier(*self.collection.split("."))
        return SQL(template).format(table=table, id=Identifier(self.settings.id), vector=Identifier(vector))

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """A connection that was lost is made again at the next call."""
        with self._lock:
            try:
                if self._connection is None or self._connection.closed:
                    self._connection = self._psycopg.connect(
                        self.settings.url, autocommit=True, connect_timeout=_CONNECT_SECONDS
                    )
                yield self._connection
            except self._psycopg.Error as error:
                cause = str(error).strip().partition("\n")[0]
                raise ServiceError("server_error", f"PostgreSQL: {cause}. Check the store's settings.") from None
