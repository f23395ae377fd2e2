"""Running a command on the store, whether or not a server has it open too."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import typer

from foldline.proxy.admin.lookup import find_session
from foldline.proxy.config import ConfigError, Settings, load
from foldline.storage.opening import database_at, open_store
from foldline.storage.sql.database import Script

T = TypeVar("T")


def existing(config: Path | None, db: str | None) -> Settings:
    """Opening a mistyped path would make an empty database there."""
    settings = load(config, db=db)
    if "://" not in settings.db and not Path(settings.db).expanduser().exists():
        raise ConfigError(
            f"There is no database at {settings.db}. Give --db, or make one with "
            "`foldline serve` or `foldline replay`."
        )
    return settings


def with_store(settings: Settings, operation: Callable[..., Awaitable[T]], *given: object) -> T:
    async def run() -> T:
        store = await open_store(settings.db)
        try:
            return await operation(store, *given)
        finally:
            await store.close()

    return asyncio.run(run())


def read_script(location: str, script: Script[T]) -> T:
    async def run() -> T:
        database = database_at(location, {})
        try:
            await database.start()
            return await database.read(script)
        finally:
            await database.close()

    return asyncio.run(run())


def with_services(settings: Settings, operation: Callable[..., Awaitable[T]], *given: object) -> T:
    from foldline.proxy.http.server import started

    async def run() -> T:
        async with started(settings) as services:
            return await operation(services, *given)

    return asyncio.run(run())


def confirmed(settings: Settings, wanted: str, yes: bool) -> str:
    """The id of a session to delete. The start of an id is too easily a slip to go unasked."""
    listing = with_store(settings, find_session, wanted)
    id = listing.identity.id
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete {id} ({listing.totals.turns:,} turns)?", abort=True, err=True)
    elif not yes and wanted not in (id, listing.identity.name):
        raise ConfigError(f"{wanted!r} is only the start of {id}. Give all of it, or add --yes.")
    return id
