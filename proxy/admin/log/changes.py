"""What a person may change: compress a range, ask for a fold, delete a session."""

from collections.abc import Callable

from msgspec import Struct
from pydantic import ValidationError

from foldline.engines.acp.compress import compress_range
from foldline.engines.core.arguments import ToolError, problems
from foldline.engines.core.turn import Turn
from foldline.engines.fold.state import request_fold
from foldline.proxy.admin.log.stored import opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services
from foldline.storage.store import Conflict


class Changed(Struct, frozen=True):
    session: str
    result: str


async def compress(
    services: Services, wanted: str, start: str, end: str, summary: str, topic: str, branch: str
) -> Changed:
    def change(turn: Turn) -> str:
        try:
            return compress_range(turn, start, end, summary, topic, services.settings.acp)
        except ValidationError as error:
            raise ToolError(f"{problems(error)}.") from None

    return await _commit(services, wanted, branch, change, whole=True)


async def fold(services: Services, wanted: str, branch: str) -> Changed:
    def change(turn: Turn) -> str:
        request_fold(turn)
        return "A fold will start after the next request, if that request has the fold engine on."

    return await _commit(services, wanted, branch, change, whole=False)


async def delete(services: Services, wanted: str) -> Changed:
    id = (await find_session(services.store, wanted)).identity.id
    # Before, so that nothing which trails is written back; after, in case a request came between.
    services.sessions.forget(id)
    await services.store.delete(id)
    services.sessions.forget(id)
    return Changed(id, "Deleted, with all of its messages.")


async def _commit(
    services: Services, wanted: str, branch: str, change: Callable[[Turn], str], *, whole: bool
) -> Changed:
    async with opened(services, wanted, branch, lambda _: whole) as stored:
        session = stored.session

        async def attempt() -> str:
            stored.listing = await find_session(services.store, session.id)
            return change(await stored.turn(stored.tip(branch), whole=whole))

        try:
            return Changed(session.id, await session.commit(attempt, services.clock()))
        except ToolError as error:
            raise ProxyError(422, "refused", f"Nothing has changed: {error}") from None
        except Conflict:
            message = "The session keeps changing. Try again once its agent pauses."
            raise ProxyError(409, "busy", message) from None
