"""Sessions with their records, marks and reports."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import astuple

from foldline.engines.core.records import Record
from foldline.engines.economics.report import Report, Totals
from foldline.storage.sql import texts
from foldline.storage.sql.database import Dialect, Row, Script, blob, run, run_among, run_each
from foldline.storage.sql.names import write_names
from foldline.storage.sql.packing import pack, unpack
from foldline.storage.store import Batch, Conflict, Identity, Listing, Stamp

SLOTS = 16
ROW_BYTES = 250  # about what a report, or a session's own row, takes
KEY = "(SELECT key FROM sessions WHERE id = ?)"
LISTING = "SELECT id, owner, name, wire, created, replay, updated, model, tip, totals FROM sessions"
NEWEST_FIRST = "ORDER BY updated DESC, key DESC"

_records = msgpack.Decoder(list[Record])
_report = msgpack.Decoder(Report)
_totals = msgpack.Decoder(Totals)


class Stored(NamedTuple):
    id: str
    updated: float
    size: int  # roughly, in bytes


def append(dialect: Dialect, batch: Batch) -> Script[None]:
    yield from dialect.lock(alone=False)
    row, opened = yield from _claim(dialect, batch)
    key, _, _, length, replay, updated, model, tip, packed_totals, last_piece = row
    added = yield from texts.add(dialect, key, batch)
    size = added.bytes + ROW_BYTES * (len(batch.reports) + opened)
    if batch.records:
        data = pack(msgpack.encode(batch.records))
        length += len(batch.records)
        size += len(data)
        yield from run("INSERT INTO records VALUES (?, ?, ?)", key, length, data)
    yield from run_each(
        "INSERT INTO marks VALUES (?, ?) ON CONFLICT DO NOTHING",
        [(mark, key) for mark in batch.marks],
    )
    yield from write_names(key, batch.names)
    totals = _totals.decode(packed_totals)
    gain = Totals()
    rows = []
    for report in batch.reports:
        totals.add(report)
        gain.add(report)
        number = totals.turns + totals.side_requests + totals.role_calls
        turn = totals.turns if report.kind == "turn" else None
        notable = bool(report.rewrite or report.miss or report.bypass or report.fault)
        rows.append((key, number, turn, notable, msgpack.encode(report)))
        if turn:
            model = blob(report.model)
            tip = report.entry or tip
    yield from run_each("INSERT INTO reports VALUES (?, ?, ?, ?, ?)", rows)
    yield from run(
        """UPDATE sessions SET length = ?, updated = ?, model = ?, tip = ?, totals = ?,
        last_piece = ?, bytes = bytes + ? WHERE key = ?""",
        *(length, max(updated, batch.time), model, tip, msgpack.encode(totals)),
        *(max(last_piece, added.last_piece), size, key),
    )
    if opened or rows:
        yield from _add_to_sums(key, int(opened), Totals() if replay else gain)


def _claim(dialect: Dialect, batch: Batch) -> Script[tuple[Row, bool]]:
    """The session's row, locked, if it is as the batch expects; and whether it is new."""
    identity = batch.identity
    columns = "key, owner, created, length, replay, updated, model, tip, totals, last_piece"
    select = f"SELECT {columns} FROM sessions WHERE id = ? {dialect.row_lock}"
    rows = yield from run(select, blob(identity.id))
    if not rows and batch.expected == Stamp():
        [key] = yield from dialect.reserve(1)
        rows = yield from run(
            f"""INSERT INTO sessions (key, id, owner, name, wire, created, replay, updated, totals)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING {columns}""",
            *(key, blob(identity.id), blob(identity.owner), blob(identity.name), identity.wire),
            *(identity.created, identity.replay, batch.time, msgpack.encode(Totals())),
        )
        if rows:
            return rows[0], True
        rows = yield from run(select, blob(identity.id))
    for row in rows:
        _, owner, created, length, *_ = row
        same = created == (batch.expected.created or identity.created)
        unmoved = batch.expected == (created, length)
        if owner == blob(identity.owner) and (unmoved or (same and not batch.records)):
            return row, False
    raise Conflict(f"Another process changed or deleted session {identity.id}.")


def _add_to_sums(key: int, sessions: int, gain: Totals) -> Script[None]:
    slot = key % SLOTS
    [(count, before)] = yield from run(
        """INSERT INTO sums VALUES (?, ?, ?) ON CONFLICT (slot)
        DO UPDATE SET sessions = sums.sessions + excluded.sessions RETURNING sessions, totals""",
        *(slot, sessions, msgpack.encode(Totals())),
    )
    # Subtracting floats would leave dust in an empty store.
    after = _sum([_totals.decode(before), gain]) if count else Totals()
    yield from run("UPDATE sums SET totals = ? WHERE slot = ?", msgpack.encode(after), slot)


def _sum(parts: Sequence[Totals]) -> Totals:
    return Totals(*map(sum, zip(*map(astuple, parts), strict=True)))


def totals() -> Script[tuple[int, Totals]]:
    rows = yield from run("SELECT sessions, totals FROM sums")
    return sum(row[0] for row in rows), _sum([_totals.decode(row[1]) for row in rows])


def records(session: str, start: int) -> Script[list[Record]]:
    rows = yield from run(
        f"SELECT stop, data FROM records WHERE session = {KEY} AND stop > ? ORDER BY stop",
        blob(session),
        start,
    )
    found = [record for _, data in rows for record in _records.decode(unpack(data))]
    return found[start - rows[-1][0] :] if rows else []


def first_records(session: str) -> Script[list[Record]]:
    rows = yield from run(
        f"SELECT data FROM records WHERE session = {KEY} ORDER BY stop LIMIT 1", blob(session)
    )
    return _records.decode(unpack(rows[0][0])) if rows else []


def marked(marks: Sequence[bytes], limit: int) -> Script[list[Identity]]:
    rows = yield from run_among(
        f"""{LISTING} WHERE key IN (SELECT session FROM marks WHERE mark IN (*?))
        {NEWEST_FIRST} LIMIT ?""",
        marks,
        limit,
    )
    found = sorted(map(_listing, rows), key=lambda listing: -listing.updated)
    return list(dict.fromkeys(listing.identity for listing in found))[:limit]


def listing(session: str) -> Script[Listing | None]:
    rows = yield from run(f"{LISTING} WHERE id = ?", blob(session))
    return _listing(rows[0]) if rows else None


def listings(limit: int, offset: int, prefix: str) -> Script[list[Listing]]:
    where = "WHERE id >= ? AND id < ?" if prefix else ""
    bounds = (blob(prefix), blob(prefix) + b"\xff") if prefix else ()
    rows = yield from run(
        f"{LISTING} {where} {NEWEST_FIRST} LIMIT ? OFFSET ?", *bounds, max(limit, 0), max(offset, 0)
    )
    return list(map(_listing, rows))


def _listing(row: Row) -> Listing:
    session, owner, name, wire, created, replay, updated, model, tip, packed_totals = row
    identity = Identity(
        session.decode(), owner.decode(), name.decode(), wire, created, bool(replay)
    )
    return Listing(identity, updated, model.decode(), tip, _totals.decode(packed_totals))


def reports(session: str, limit: int, notable: bool, spread: bool) -> Script[list[Report]]:
    select = f"SELECT number, data FROM reports WHERE {'notable AND' if notable else ''}"
    if spread:
        found = yield from listing(session)
        turns = found.totals.turns if found else 0
        count = min(limit, turns)
        steps = [turns - step * (turns - 1) // max(count - 1, 1) for step in range(count)]
        rows = yield from run_among(
            f"{select} turn IN (*?) AND session = {KEY}", steps, blob(session)
        )
    else:
        rows = yield from run(
            f"{select} session = {KEY} ORDER BY number DESC LIMIT ?", blob(session), max(limit, 0)
        )
    return [_report.decode(data) for _, data in sorted(rows, key=lambda row: row[0])]


def reports_from(session: str, start: int) -> Script[list[Report]]:
    rows = yield from run(
        f"SELECT data FROM reports WHERE session = {KEY} AND number > ? ORDER BY number",
        blob(session),
        start,
    )
    return [_report.decode(data) for (data,) in rows]


def oldest() -> Script[list[Stored]]:
    rows = yield from run("SELECT id, updated, bytes FROM sessions ORDER BY updated, key")
    return [Stored(session.decode(), updated, size) for session, updated, size in rows]


def delete(dialect: Dialect, session: str, unless_after: float) -> Script[int | None]:
    """Remove the session's own row, by which all others are found. Gives its key."""
    yield from dialect.lock(alone=True)
    rows = yield from run(
        "DELETE FROM sessions WHERE id = ? AND updated <= ? RETURNING key, replay, totals",
        blob(session),
        unless_after,
    )
    if not rows:
        return None
    [(key, replay, packed_totals)] = rows
    loss = Totals(*(-value for value in astuple(_totals.decode(packed_totals))))
    yield from _add_to_sums(key, -1, Totals() if replay else loss)
    return int(key)
