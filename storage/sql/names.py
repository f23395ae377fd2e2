"""Names for originals, by which one is found without knowing its session."""

from collections.abc import Mapping, Sequence

from foldline.storage.sql.database import Script, run_among, run_each
from foldline.storage.store import Named


def write_names(session: int, names: Mapping[bytes, bytes]) -> Script[None]:
    # In one order, so that two writers cannot deadlock.
    yield from run_each(
        """INSERT INTO names VALUES (?, ?, ?) ON CONFLICT (name)
        DO UPDATE SET session = excluded.session, content = excluded.content""",
        [(name, session, names[name]) for name in sorted(names)],
    )


def read_names(names: Sequence[bytes]) -> Script[dict[bytes, Named]]:
    rows = yield from run_among(
        """SELECT names.name, id, content FROM names JOIN sessions ON session = key
        WHERE names.name IN (*?)""",
        names,
    )
    return {name: Named(session.decode(), content) for name, session, content in rows}
