"""Bring a database up to this version's schema.

A migration is the files `NNN_name.sql` and `NNN_name.DIALECT.sql` with one number, in name order.
"""

from importlib.resources import files

from foldline.storage.sql.database import Dialect, Script, run
from foldline.storage.store import StoreError


def migrate(dialect: Dialect) -> Script[None]:
    """Run in a transaction that no other process can be in."""
    steps = sorted(
        (int(file.name[:3]), file.name, file.read_text("utf-8"))
        for file in files("foldline.storage").joinpath("migrations").iterdir()
        if file.name.split(".")[1:] in (["sql"], [dialect.name, "sql"])
    )
    newest = steps[-1][0]
    yield from run("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")
    [(version,)] = yield from run("SELECT coalesce(max(version), 0) FROM migrations")
    if version > newest:
        raise StoreError(
            f"The database has schema version {version}, and this foldline knows only {newest}. "
            "Upgrade foldline, or give --db another database."
        )
    for number, _, text in steps:
        if number > version:
            for statement in filter(str.strip, text.format_map(dialect.schema).split(";\n")):
                yield from run(statement)
            yield from run("INSERT INTO migrations VALUES (?) ON CONFLICT DO NOTHING", number)
