"""Changes a large index by writing down only the change."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from agentir.errors import AgentIRError
from agentir.index import shards
from agentir.index.catalog import KeyTable, id_key
from agentir.index.stored import MANIFEST_FILE, Edits, StoredParts
from agentir.index.writing import Written, keep_part, remove_unused
from agentir.records import Document
from agentir.util.linefile import write_lines
from agentir.util.storage import write_json

_SMALLEST_EDITED = 20_000  # a smaller index is rebuilt in seconds
_MOST_EDITED_SHARE = 0.05
_MOST_EDITS = 20_000
_MOST_SHARDS = 8  # each update writes one

Encode = Callable[[Sequence[int]], np.ndarray]  # given positions among the new documents


def edit_index(
    parts: StoredParts, new: Sequence[Document], delete: Collection[str], encode: Encode, reuses_vectors: bool = True
) -> Written | None:
    """None where the index should be built again instead. The caller holds its lock."""
    manifest = parts.manifest
    if manifest.count < _SMALLEST_EDITED or not manifest.average_length:
        return None
    gone = {*delete, *(document.source_id for document in new)}
    sources = KeyTable(parts.built_catalog, "source")
    deleted = {*parts.rows.deleted.tolist(), *(row for key in gone for row in sources.find(id_key(key)))}
    kept = [document for document in parts.added if document.source_id not in gone]
    if max(len(deleted), len(kept) + len(new)) > min(_MOST_EDITED_SHARE * manifest.count, _MOST_EDITS):
        return None
    _check_ids(parts, new, deleted, {document.id for document in kept})

    earlier = [parts.path / name for name in (manifest.edits.shards if manifest.edits else [])]
    wanted = {shards.text_key(document) for document in (*kept, *(new if reuses_vectors else ()))}
    holding = {path: held for path in earlier if (held := wanted & _keys_in(path))}
    known = {key for held in holding.values() for key in held} if reuses_vectors else set()
    missing = {key: number for number, each in enumerate(new) if (key := shards.text_key(each)) not in known}
    vectors, encoded = _vectors_of(missing, parts, encode, reuses_vectors)
    added = [shards.write_shard(parts.path, parts.encoding.fingerprint, list(missing), vectors)] if missing else []
    if len(holding) >= _MOST_SHARDS:
        added.append(_merged(parts, wanted))
        holding = {}

    write_lines(parts.path / "documents-draft.jsonl", [*kept, *new])
    names = list(dict.fromkeys(path.name for path in (*added, *holding)))  # the first that holds a text counts
    edits = Edits(sorted(deleted), keep_part(parts.path / "documents-draft.jsonl"), len(kept) + len(new), names)
    manifest = replace(manifest, edits=edits)
    write_json(parts.path / MANIFEST_FILE, manifest)
    remove_unused(parts.path, manifest)
    return Written(StoredParts(parts.path), encoded if reuses_vectors else 0)


def taken_id(document_id: str) -> AgentIRError:
    return AgentIRError(f"The index already has the id '{document_id}'. Rename the new document.")


def _check_ids(parts: StoredParts, new: Sequence[Document], deleted: Collection[int], added: Collection[str]) -> None:
    ids = KeyTable(parts.built_catalog, "id")
    for document in new:
        if document.id in added or any(row not in deleted for row in ids.find(id_key(document.id))):
            raise taken_id(document.id)


def _merged(parts: StoredParts, wanted: Collection[str]) -> Path:
    """Write one shard with the vectors that earlier updates added, and that are still wanted."""
    keys = enumerate(map(shards.text_key, parts.added), parts.rows.kept)
    rows = {key: row for row, key in keys if key in wanted}
    vectors = parts.read_vectors(np.array(list(rows.values()), dtype=np.int64))
    return shards.write_shard(parts.path, parts.encoding.fingerprint, list(rows), vectors)


def _keys_in(path: Path) -> set[str]:
    if not shards.is_whole(path):
        raise AgentIRError(f"{path} is missing or damaged. Build the index again; undamaged vectors are reused.")
    data = shards.shard_keys(path).tobytes()
    return {data[start : start + 16].hex() for start in range(0, len(data), 16)}


def _vectors_of(missing: dict[str, int], parts: StoredParts, encode: Encode, reuses: bool) -> tuple[np.ndarray, int]:
    """A text that the build has, as when only metadata changed, is not encoded again."""
    texts = KeyTable(parts.built_catalog, "text")
    built = np.array([next(iter(texts.find(bytes.fromhex(key)) if reuses else ()), -1) for key in missing], dtype=int)
    vectors = np.empty((len(missing), parts.dimension), dtype=np.float32)
    if (built >= 0).any():
        vectors[built >= 0] = parts.built_vectors.read(built[built >= 0])
    if (built < 0).any():
        vectors[built < 0] = encode(np.array(list(missing.values()))[built < 0].tolist())
    return vectors, int((built < 0).sum())
