"""Originals and documents, stored as trees of pieces.

Pieces are shared only among one owner's sessions, and a piece goes when nothing points to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from foldline.engines.core.message import fingerprint
from foldline.engines.core.words import terms
from foldline.storage.sql.database import Dialect, Row, Script, blob, run, run_among, run_each
from foldline.storage.sql.packing import pack, unpack
from foldline.storage.sql.trees import Piece, document_tree, original_tree
from foldline.storage.store import Batch

ROLE_WEIGHTS = {"user": 1.5, "tool": 0.6}
# A shorter document is shared only within its session: a search would have to look through others.
SHARED_CHARACTERS = 12_000
PASSAGES_AT_ONCE = 100


class _Tree(NamedTuple):
    root: Piece
    shared: bool
    weight: float | None = None  # an original has none


class Added(NamedTuple):
    last_piece: int
    bytes: int


def add(dialect: Dialect, session: int, batch: Batch) -> Script[Added]:
    owner = blob(batch.identity.owner)
    scope = fingerprint(b"original " + owner)
    originals = {
        content: _Tree(original_tree(data, scope), shared=True)
        for content, data in batch.originals.items()
    }
    documents = []
    for document in batch.documents:
        long = len(document.text) >= SHARED_CHARACTERS
        weight = ROLE_WEIGHTS.get(document.role, 1.0)
        shared = long or document.forked
        scope = fingerprint(
            b"document %f %d %d " % (weight, shared, 0 if long else session) + owner
        )
        documents.append((document, _Tree(document_tree(document.text, scope), shared, weight)))
    trees = [*originals.values(), *(tree for _, tree in documents)]
    ids, added = yield from _plant(dialect, session, owner, trees)
    yield from run_each(
        "INSERT INTO originals VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [(session, content, ids[tree.root.hash]) for content, tree in originals.items()],
    )
    yield from run_each(
        "INSERT INTO documents VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(ids[tree.root.hash], session, str(doc.ref), doc.time) for doc, tree in documents],
    )
    return added


def _plant(
    dialect: Dialect, session: int, owner: bytes, trees: list[_Tree]
) -> Script[tuple[dict[bytes, int], Added]]:
    """Store the pieces that are new. Gives the id of each piece that it met, by hash."""
    ids: dict[bytes, int] = {}
    new: dict[bytes, _Tree] = {}
    loans = []
    while level := {tree.root.hash: tree for tree in trees if tree.root.hash not in new}:
        asked = [key for key, tree in level.items() if tree.shared and key not in ids]
        stored = yield from run_among("SELECT hash, id, home FROM pieces WHERE hash IN (*?)", asked)
        for key, piece, home in stored:
            ids[key] = piece
            if home != session and level[key].weight:
                loans.append((session, piece))
        missing = {key: tree for key, tree in level.items() if key not in ids}
        new |= missing
        trees = [
            _Tree(child, shared, weight)
            for root, shared, weight in missing.values()
            for child in root.children
        ]
    yield from run_each("INSERT INTO loans VALUES (?, ?) ON CONFLICT DO NOTHING", loans)
    if not new:
        return ids, Added(0, 0)
    reserved = yield from dialect.reserve(len(new))
    ids.update(zip(new, reserved, strict=True))
    pieces: list[Row] = []
    links: list[Row] = []
    passages: list[Row] = []
    for key, (root, shared, weight) in new.items():
        data = None if root.data is None else pack(root.data)
        pieces.append((ids[key], key if shared else None, session, data))
        starts = accumulate((child.length for child in root.children), initial=0)
        links += [(ids[key], at, ids[c.hash]) for c, at in zip(root.children, starts, strict=False)]
        if weight and data:
            passages.append((ids[key], session, owner, weight))
    yield from run_each("INSERT INTO pieces VALUES (?, ?, ?, ?)", pieces)
    yield from run_each("INSERT INTO links VALUES (?, ?, ?)", links)
    yield from run_each("INSERT INTO passages VALUES (?, ?, ?, ?)", passages)
    yield from run_each("INSERT INTO unindexed VALUES (?)", [row[:1] for row in passages])
    return ids, Added(reserved[-1], sum(len(row[3] or b"") for row in pieces))


def originals(session: str, contents: Sequence[bytes]) -> Script[dict[bytes, bytes]]:
    rows = yield from run_among(
        """WITH RECURSIVE tree (content, piece, start) AS (
            SELECT content, piece, CAST(0 AS BIGINT) FROM originals
            WHERE content IN (*?) AND session = (SELECT key FROM sessions WHERE id = ?)
            UNION ALL
            SELECT content, child, tree.start + links.start FROM tree JOIN links ON parent = piece
        ) SELECT start, content, data FROM tree JOIN pieces ON id = piece WHERE data IS NOT NULL""",
        set(contents),
        blob(session),
    )
    chunks = defaultdict(list)
    for _, content, data in sorted(rows, key=lambda row: row[0]):
        chunks[content].append(unpack(data))
    return {content: b"".join(parts) for content, parts in chunks.items()}


def passage_texts(passages: Iterable[int]) -> Script[dict[int, str]]:
    rows = yield from run_among("SELECT id, data FROM pieces WHERE id IN (*?)", passages)
    return {passage: unpack(data).decode() for passage, data in rows}


def remove_some(dialect: Dialect, session: int, count: int) -> Script[bool]:
    """Remove up to `count` of a session's originals and as many documents. False if it had none."""
    loose = yield from run(
        """DELETE FROM originals WHERE session = ? AND content IN (
            SELECT content FROM originals WHERE session = ? LIMIT ?
        ) RETURNING piece""",
        *(session, session, count),
    )
    loose += yield from run(
        """DELETE FROM documents WHERE (piece, session, ref) IN (
            SELECT piece, session, ref FROM documents WHERE session = ? LIMIT ?
        ) RETURNING piece""",
        *(session, count),
    )
    had_any = bool(loose)
    while loose:
        rows = yield from run_among(
            """SELECT id FROM pieces WHERE id IN (*?)
            AND NOT EXISTS (SELECT 1 FROM links WHERE child = id)
            AND NOT EXISTS (SELECT 1 FROM originals WHERE piece = id)
            AND NOT EXISTS (SELECT 1 FROM documents WHERE piece = id)""",
            {row[0] for row in loose},
        )
        dead = sorted(row[0] for row in rows)
        for start in range(0, len(dead), PASSAGES_AT_ONCE):
            yield from _remove_passages(dialect, dead[start : start + PASSAGES_AT_ONCE])
        yield from run_among("DELETE FROM pieces WHERE id IN (*?)", dead)
        loose = yield from run_among("DELETE FROM links WHERE parent IN (*?) RETURNING child", dead)
    return had_any


def _remove_passages(dialect: Dialect, pieces: list[int]) -> Script[None]:
    gone = yield from run_among("DELETE FROM passages WHERE id IN (*?) RETURNING id", pieces)
    waiting = yield from run_among(
        "DELETE FROM unindexed WHERE passage IN (*?) RETURNING passage", pieces
    )
    indexed = {row[0] for row in gone} - {row[0] for row in waiting}
    yield from dialect.unindex((yield from passage_terms(indexed)))


def passage_terms(passages: Iterable[int]) -> Script[list[tuple[int, str]]]:
    texts = yield from passage_texts(passages)
    # FTS5 starts a new segment whenever a rowid is lower than the one before.
    return [(passage, terms(text)) for passage, text in sorted(texts.items())]
