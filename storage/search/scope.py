"""The passages that belong to a session, or to an owner's sessions."""

from typing import NamedTuple

from foldline.storage.sql.database import Script, blob, run

LAST_ID = 2**63 - 1


class Scope(NamedTuple):
    """Conditions that keep a search inside a session or an owner's sessions."""

    passages: str = ""
    sessions: str = ""
    values: tuple[int | bytes, ...] = ()  # for either condition
    first: int = 0
    last: int = LAST_ID


def scope_of(session: str | None, owner: str | None) -> Script[Scope | None]:
    if session is None:
        if owner is None:
            return Scope()
        return Scope("AND owner = ?", "AND owner = ?", (blob(owner),))
    rows = yield from run("SELECT key, owner, last_piece FROM sessions WHERE id = ?", blob(session))
    if not rows or (owner is not None and rows[0][1] != blob(owner)):
        return None
    [(key, _, last)] = rows
    rows = yield from run(
        """WITH RECURSIVE lent (piece) AS (
            SELECT piece FROM loans WHERE session = ?
            UNION SELECT child FROM lent JOIN links ON parent = piece
        ) SELECT piece FROM lent""",
        key,
    )
    lent = [row[0] for row in rows]
    also = f"OR +id IN ({','.join(map(str, lent))})" if lent else ""
    # Sessions and pieces take ids from one counter, so a session's own pieces follow its key.
    ends = [key, last or key, *lent]
    return Scope(f"AND (home = ? {also})", "AND key = ?", (key,), min(ends), max(ends))
