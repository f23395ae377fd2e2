"""Cut a text into a tree of pieces, so that texts which are mostly alike share most of them.

Where a piece ends depends on the bytes there, not on their offset. An edit therefore changes only
the pieces around it and the few above them, however long the text is.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from zlib import crc32

from foldline.engines.core.message import fingerprint

# Where a piece may end, best first, and one in how many such places ends it.
BREAKS = ((re.compile(rb"\n|\\n"), 16), (re.compile(" |,|/|\u3002".encode()), 128))
FAN_OUT = 8
OVERLAP = 200


class Piece(NamedTuple):
    hash: bytes
    length: int  # what it adds to the offsets of later pieces
    data: bytes | None = None
    children: tuple["Piece", ...] = ()


def original_tree(data: bytes, scope: bytes) -> Piece:
    """Only trees with the same scope have hashes in common."""
    chunks = (data[start:stop] for start, stop in _cuts(data, 8000))
    return _join([Piece(fingerprint(scope + chunk), len(chunk), chunk) for chunk in chunks])


def document_tree(text: str, scope: bytes) -> Piece:
    """Its leaves are passages, and its lengths count characters."""
    data = text.encode(errors="replace")
    leaves = []
    for start, stop in _cuts(data, 2500):
        length = len(data[start:stop].decode())
        # A line that had to be cut runs on in the first passage, so that its phrases are whole.
        if not data.endswith((b"\n", b"\\n"), start, stop):
            stop = _character_start(data, stop + OVERLAP)
        passage = data[start:stop]
        leaves.append(Piece(fingerprint(b"%b%d " % (scope, length) + passage), length, passage))
    return _join(leaves)


def _cuts(data: bytes, least: int) -> Iterator[tuple[int, int]]:
    start = 0
    while len(data) - start > 2 * least:
        stop = _cut(data, start + least, start + 2 * least)
        yield start, stop
        start = stop
    yield start, len(data)


def _cut(data: bytes, low: int, high: int) -> int:
    for pattern, odds in BREAKS:
        lots = []
        for found in islice(pattern.finditer(data, low, high), 4 * odds):
            lot = crc32(data[found.end() - 48 : found.end()])
            if lot % odds == 0:
                return found.end()
            lots.append((lot, -found.end()))
        if lots:
            return -min(lots)[1]
    return _character_start(data, high)


def _character_start(data: bytes, at: int) -> int:
    starts = (back for back in range(at, at - 4, -1) if back >= len(data) or data[back] >> 6 != 2)
    return next(starts, at)


def _join(level: list[Piece]) -> Piece:
    while len(level) > FAN_OUT:
        groups: list[list[Piece]] = [[]]
        for piece in level:
            size = len(groups[-1])
            if size >= 4 * FAN_OUT or (size > 1 and piece.hash[0] % FAN_OUT == 0):
                groups.append([])
            groups[-1].append(piece)
        level = [_parent(group) for group in groups]
    return _parent(level)


def _parent(children: list[Piece]) -> Piece:
    if len(children) == 1:
        return children[0]
    hashes = b"".join(child.hash for child in children)
    length = sum(child.length for child in children)
    return Piece(fingerprint(b"parent" + hashes), length, None, tuple(children))
