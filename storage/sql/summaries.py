"""One value beside each session, which the store does not read. It goes when the session does."""

from collections.abc import Mapping, Sequence

from foldline.storage.sql.database import Dialect, Script, blob, run_among, run_each
from foldline.storage.store import Identity


def read_summaries(sessions: Sequence[str]) -> Script[dict[str, bytes]]:
    rows = yield from run_among(
        "SELECT id, data FROM sessions JOIN summaries ON session = key WHERE id IN (*?)",
        map(blob, sessions),
    )
    return {session.decode(): data for session, data in rows}


def write_summaries(dialect: Dialect, summaries: Mapping[Identity, bytes]) -> Script[None]:
    yield from dialect.lock(alone=False)
    # In one order, so that two writers cannot deadlock.
    identities = sorted(summaries, key=lambda identity: identity.id)
    yield from run_each(
        """INSERT INTO summaries SELECT key, ? FROM sessions WHERE id = ? AND created = ?
        ON CONFLICT (session) DO UPDATE SET data = excluded.data""",
        [(summaries[identity], blob(identity.id), identity.created) for identity in identities],
    )
