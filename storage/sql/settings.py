"""Values that all processes share."""

from collections.abc import Mapping

from foldline.storage.sql.database import Script, blob, run, run_each


def get(name: str) -> Script[str | None]:
    rows = yield from run("SELECT value FROM settings WHERE name = ?", name)
    return str(rows[0][0].decode()) if rows else None


def put(name: str, value: str) -> Script[None]:
    yield from run(
        """INSERT INTO settings VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET value = excluded.value""",
        name,
        blob(value),
    )


def put_missing(values: Mapping[str, str]) -> Script[None]:
    yield from run_each(
        "INSERT INTO settings VALUES (?, ?) ON CONFLICT DO NOTHING",
        [(name, blob(value)) for name, value in values.items()],
    )


def remove(name: str, value: str) -> Script[None]:
    """Unless it has been given another value since."""
    yield from run("DELETE FROM settings WHERE name = ? AND value = ?", name, blob(value))
