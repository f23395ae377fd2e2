"""The pages of one session: its tabs, its turns and its messages."""

from typing import Any, NamedTuple

from aiohttp import web

from foldline.engines.core.log import Log
from foldline.engines.core.message import Message
from foldline.engines.fold.state import fold_status
from foldline.proxy.admin.api import asked_turn
from foldline.proxy.admin.dashboard.chart import chart
from foldline.proxy.admin.dashboard.markup import Templates
from foldline.proxy.admin.figures import PAGE
from foldline.proxy.admin.gate import number
from foldline.proxy.admin.history import turns
from foldline.proxy.admin.history.timeline import (
    Conversation,
    Timeline,
    conversations,
    root_of,
    timeline_of,
)
from foldline.proxy.admin.listing.catalogue import PATIENCE_SECONDS, Catalogue
from foldline.proxy.admin.listing.opening import OPENING_MESSAGES, first_prompt
from foldline.proxy.admin.listing.rows import SessionRow, session_rows
from foldline.proxy.admin.log import inspection, originals
from foldline.proxy.admin.log.images import decoded_image
from foldline.proxy.admin.log.matches import holds
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

TABS = {
    "view": "What the model sees",
    "turns": "Turns",
    "events": "Errors, misses and rewrites",
    "blocks": "Blocks",
    "carriers": "Carriers",
    "branches": "Branches",
}
LISTED_CONVERSATIONS = 12
UNSEEN_PAGE = 25


class ConversationLine(NamedTuple):
    conversation: Conversation
    prompt: str


class SessionPages:
    def __init__(self, services: Services, catalogue: Catalogue, templates: Templates) -> None:
        self._services = services
        self._store = services.store
        self._catalogue = catalogue
        self._templates = templates

    async def session(self, request: web.Request) -> web.Response:
        listing = await find_session(self._store, request.match_info["session"])
        id = listing.identity.id
        tab = request.query.get("tab", "view")
        if tab not in TABS:
            raise ProxyError(404, "no_tab", f"The tabs are: {', '.join(TABS)}.")
        if not listing.tip:  # only side requests so far, and they leave no messages
            tab = "events"
        [row] = await session_rows(self._store, [listing])
        await self._catalogue.refresh(PATIENCE_SECONDS / 10)
        sub_agents = self._catalogue.sub_agents(row)
        stamp = await self._store.stamp(id)
        turn_count = sum(each.turns for each in (row, *sub_agents))
        version = f'"{listing.updated}-{turn_count}-{stamp.length}"'
        if request.headers.get("If-None-Match") == version:
            return web.Response(status=304)

        timeline = await timeline_of(self._store, listing.identity)
        response = self._templates.page(
            f"tab_{tab}",
            session=row,
            parent=self._catalogue.parent(row),
            sub_agents=sub_agents,
            lessons=inspection.lessons_for(self._services, listing.identity),
            chart=chart(timeline.turns, timeline.events),
            tabs=TABS,
            tab=tab,
            branch=request.query.get("branch", ""),
            **await self._tab(request, id, tab, timeline),
        )
        response.headers["ETag"] = version
        return response

    async def _tab(
        self, request: web.Request, id: str, tab: str, timeline: Timeline
    ) -> dict[str, Any]:
        offset = number(request, "offset", 0)
        branch = request.query.get("branch", "")

        def needs_whole(log: Log) -> bool:
            return tab == "branches" and inspection.has_checkpoints(log)

        async with opened(self._services, id, branch, needs_whole) as stored:
            newest = turns.newest_turn(stored, timeline, branch, number(request, "root", 0))
            latest = timeline.turn(newest) if newest else None
            shown: dict[str, Any] = {
                "offset": offset,
                "latest": latest,
                "conversations": await _conversation_lines(stored),
                "root": root_of(stored.session, latest.entry) if latest else 0,
            }
            if tab == "view":
                turn = await turns.turn_shown(stored, timeline, newest, limit=0)
                return shown | {"turn": turn, "whole": "whole" in request.query}
            if tab == "turns":
                numbers = range(len(timeline.turns), 0, -1)[offset : offset + PAGE]
                lines = [(turn, timeline.turn(turn)) for turn in numbers]
                return shown | {"count": len(timeline.turns), "lines": lines}
            if tab == "events":
                events = timeline.events[::-1][offset : offset + PAGE]
                return shown | {"count": len(timeline.events), "lines": events}
            if not branch and latest and latest.entry != stored.tip():
                branch = f"m{latest.entry}"
            return shown | await _from_the_log(stored, tab, branch, offset)

    async def go_to_turn(self, request: web.Request) -> web.Response:
        id = (await find_session(self._store, request.match_info["session"])).identity.id
        target = f"/ui/sessions/{id}/turns/{number(request, 'turn', 1, 10**9 - 1)}"
        return web.Response(status=303, headers={"Location": target})

    async def turn(self, request: web.Request) -> web.Response:
        return self._templates.page(
            "turn",
            turn=await asked_turn(self._services, request, UNSEEN_PAGE),
            session=await self._row(request),
            offset=number(request, "offset", 0),
            step=UNSEEN_PAGE,
            whole="whole" in request.query,
        )

    async def ref(self, request: web.Request) -> web.Response:
        offset = number(request, "offset", 0)
        session = await self._row(request)
        shown = await originals.show(self._services, session.id, request.match_info["ref"], offset)
        words = request.query.get("q", "").strip()
        texts = [text for part in shown.parts for text in part.arguments.values() or [part.text]]
        matching = [text for text in texts if holds(text, words)]
        return self._templates.page(
            "ref",
            session=session,
            shown=shown,
            offset=offset,
            words=words,
            match_in=(matching[:1] or texts) if words else [],
        )

    async def original_image(self, request: web.Request) -> web.Response:
        wanted = request.match_info
        message = await originals.original(self._services, wanted["session"], wanted["ref"])
        return _image(request, message)

    async def sent_image(self, request: web.Request) -> web.Response:
        wanted = request.match_info
        round = number(request, "round", 0)
        sent = await turns.sent_round(self._services, wanted["session"], int(wanted["turn"]), round)
        if int(wanted["message"]) >= len(sent.messages):
            raise ProxyError(404, "no_image", "That turn sent no such message.")
        return _image(request, sent.messages[int(wanted["message"])])

    async def _row(self, request: web.Request) -> SessionRow:
        listing = await find_session(self._store, request.match_info["session"])
        [row] = await session_rows(self._store, [listing])
        return row


def _image(request: web.Request, message: Message) -> web.Response:
    media_type, data = decoded_image(message, int(request.match_info["image"]))
    return web.Response(body=data, content_type=media_type)


async def _from_the_log(stored: Stored, tab: str, branch: str, offset: int) -> dict[str, Any]:
    turn = await stored.current(branch)
    if tab == "carriers":
        return {"fold": fold_status(turn)}
    if tab == "blocks":
        count, blocks = inspection.blocks(turn, offset)
        return {"count": count, "blocks": blocks}
    count, branches = await inspection.branches(stored, turn, offset)
    lineage = await inspection.continuity(stored, turn)
    return {"count": count, "branches": branches, "lineage": lineage}


async def _conversation_lines(stored: Stored) -> list[ConversationLine]:
    """The main one in use and the newest others; nothing if the session has only one."""
    found = conversations(stored.session)
    if len(found) < 2:
        return []
    main = [conversation for conversation in found if not conversation.is_sub_agent][-1]
    others = [conversation for conversation in reversed(found) if conversation is not main]
    log = stored.session.log
    lines = []
    for conversation in [main, *others[:LISTED_CONVERSATIONS]]:
        opening = [log.entries[conversation.first]]
        while len(opening) < OPENING_MESSAGES and opening[-1].number in log.children:
            opening.append(log.children[opening[-1].number][0])
        said = [entry.version.content for entry in opening if entry.role == "user"]
        lines.append(ConversationLine(conversation, first_prompt(await stored.messages(said))))
    return lines
