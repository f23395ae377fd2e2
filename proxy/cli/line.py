"""`foldline status --line`: one line for an agent's status bar.

Agents run it after every message. So for a SQLite file it loads neither the settings nor the
server, and only reads the file.
"""

import json
import os
import select
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from foldline.proxy.admin.figures import Figures
from foldline.proxy.admin.reasons import is_error
from foldline.proxy.admin.wording import money, short
from foldline.storage.sql import sessions
from foldline.storage.sql.database import Script
from foldline.storage.store import Listing, StoreError

NOTHING = "foldline: no requests yet"
CANDIDATES = 20
STDIN_BYTES = 1 << 20


def status_line(session: str | None, db: str | None, config: Path | None) -> str:
    script = _line(session or _named_on_stdin())
    location = db or os.environ.get("FOLDLINE_DB") or _configured_db(config)
    if "://" in location:
        from foldline.proxy.cli.store import read_script

        return read_script(location, script)
    path = Path(location).expanduser().resolve()
    return _read_file(path, script) if path.exists() else NOTHING


def _line(wanted: str) -> Script[str]:
    listing = yield from _find(wanted)
    if listing is None:
        return NOTHING
    id = listing.identity.id
    newest = yield from sessions.reports(id, 1, notable=False, spread=True)
    if not newest:
        return NOTHING
    [latest] = newest
    if is_error(latest.status):
        return f"foldline: the upstream answered {latest.status}"
    if not latest.view_tokens:  # it was interrupted, so nobody counted its tokens
        recent = yield from sessions.reports(id, CANDIDATES, notable=False, spread=False)
        answered = [report for report in recent if report.kind == "turn" and report.view_tokens]
        if not answered:
            return "foldline: the latest turn was interrupted"
        latest = answered[-1]
    sums = money(Figures.of(listing.totals))
    parts = [
        f"foldline: view {short(latest.view_tokens)}",
        f"history {short(latest.history_tokens)}",
        f"saved {sums.saved} ({sums.share})",
        "passing through" if latest.bypass else (yield from _last_rewrite(listing)),
    ]
    return " · ".join(parts)


def _find(wanted: str) -> Script[Listing | None]:
    """The newest session that has this id or name, or else whose id starts so."""
    listings = yield from sessions.listings(CANDIDATES, 0, f"{wanted}-" if wanted else "")
    named = [listing for listing in listings if wanted and listing.identity.name == wanted]
    if wanted and not named:
        named = yield from sessions.listings(1, 0, wanted)
    live = [listing for listing in listings if not listing.identity.replay]
    return next(iter(named if wanted else live), None)


def _last_rewrite(listing: Listing) -> Script[str]:
    totals = listing.totals
    for count in (CANDIDATES, totals.turns + totals.side_requests + totals.role_calls):
        if not totals.rewrites:
            break
        notable = yield from sessions.reports(listing.identity.id, count, True, False)
        if times := [report.time for report in notable if report.rewrite]:
            return f"last rewrite {_ago(time.time() - times[-1])}"
    return "no rewrite yet"


def _ago(seconds: float) -> str:
    for length, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def _named_on_stdin() -> str:
    """Claude Code gives its status line a JSON object. Nothing is waited for."""
    with suppress(OSError, ValueError, AttributeError):
        if not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]:
            return str(json.loads(os.read(sys.stdin.fileno(), STDIN_BYTES)).get("session_id", ""))
    return ""


def _configured_db(config: Path | None) -> str:
    if config is None:
        import platformdirs

        return str(platformdirs.user_data_path("foldline") / "log.db")
    import yaml

    with suppress(OSError, yaml.YAMLError, AttributeError):
        db = (yaml.safe_load(config.read_bytes()) or {}).get("db")
        if db is None or isinstance(db, str):
            return db or _configured_db(None)
    from foldline.proxy.config import load

    return load(config).db  # which says what is wrong with the file


def _read_file(path: Path, script: Script[str]) -> str:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            statement = next(script)
            while True:
                rows = connection.execute(statement.text, statement.values).fetchall()
                statement = script.send(rows)
    except StopIteration as stop:
        return str(stop.value)
    except sqlite3.Error as error:
        raise StoreError(f"Cannot read {path}: {error}.") from None
