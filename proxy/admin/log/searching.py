"""Search for people: in one session by pages of hits, or in all of them by pages of sessions."""

import re
from collections.abc import Sequence

from msgspec import Struct

from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref, parse_ref
from foldline.engines.core.steps import Hit
from foldline.engines.recall.search import preview
from foldline.proxy.admin.listing.rows import SessionRow, session_rows
from foldline.proxy.admin.log.matches import lacks_a_short_word, without_colour
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.admin.lookup import find_session, sessions_like
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

HITS = 20
MOST_HITS = 200
MOST_SKIPPED = 10_000
HITS_PER_SESSION = 3
FIRST_LOOK = 60  # hits
CALL_ID = re.compile(r"\S*[\d_-]\S*")


class ShownHit(Struct, frozen=True):
    session: str
    ref: str
    kind: str
    time: float
    preview: str
    loose: bool  # it holds only some of the words, or words like them


class SearchPage(Struct, frozen=True):
    hits: list[ShownHit]  # best first, and each session's together
    sessions: list[SessionRow]  # those of the hits
    more_in: list[str]  # sessions with more hits than are listed
    named: list[SessionRow]  # sessions whose id holds the query
    next_offset: int | None


async def search(
    services: Services, query: str, session: str = "", limit: int = HITS, offset: int = 0
) -> SearchPage:
    """`offset` counts hits in one session, and sessions in a search of all."""
    query = query.strip()
    if not query:
        raise ProxyError(400, "no_query", "Give the words to search for.")
    store = services.store
    if session:
        id = (await find_session(store, session)).identity.id
        return await _search_one(services, query, id, limit, offset)

    named = await session_rows(store, await sessions_like(store, query)) if not offset else []
    ids = await _matching_sessions(services, query, offset + limit + 1)
    if len(ids) == 1 and not named:
        alone = await _search_one(services, query, ids[0], limit, offset)
        return SearchPage(alone.hits, alone.sessions, [], [], alone.next_offset)
    found: list[ShownHit] = []
    more_in = []
    listed = []
    for id in ids[offset:]:
        if len(found) >= limit:
            break
        hits = await store.search(query, HITS_PER_SESSION + 1, session=id)
        async with opened(services, id) as stored:
            candidates = await _found(stored, hits, query)
        candidates = [hit for hit in candidates if not hit.loose] or candidates
        shown = candidates[: min(HITS_PER_SESSION, limit - len(found))]
        if len(candidates) > len(shown):
            more_in.append(id)
        found += shown
        listed.append(stored.listing)
    following = offset + len(listed)
    next_offset = following if listed and following < len(ids) else None
    return SearchPage(found, await session_rows(store, listed), more_in, named, next_offset)


async def _search_one(
    services: Services, query: str, id: str, limit: int, offset: int
) -> SearchPage:
    stop = offset + limit
    hits = await services.store.search(query, stop + 1, session=id)
    async with opened(services, id) as stored:
        if by_id := _by_id(stored, query):
            refs = {hit.ref for hit in by_id}
            hits = by_id + [hit for hit in hits if not hit.loose and hit.ref not in refs]
        found = await _found(stored, hits[offset:stop], query)
    sessions = await session_rows(services.store, [stored.listing])
    return SearchPage(found, sessions, [], [], stop if len(hits) > stop else None)


async def _matching_sessions(services: Services, query: str, limit: int) -> list[str]:
    """In the order of their best hits. One session's many hits must not hide the others'."""
    hits = await services.store.search(query, FIRST_LOOK)
    if len(hits) == FIRST_LOOK:
        async with opened(services, hits[-1].session) as stored:
            [last] = await _found(stored, hits[-1:], query)
        if not last.loose:  # there are more, so read on, taking one from each session
            first_refs: dict[str, Ref] = {}

            def is_first(hit: Hit) -> bool:
                return first_refs.setdefault(hit.session, hit.ref) == hit.ref

            hits = await services.store.search(query, limit, accept=is_first)
    return list(dict.fromkeys(hit.session for hit in hits))


def _by_id(stored: Stored, query: str) -> list[Hit]:
    """What a ref names, or the call and the result that have this id."""
    log = stored.session.log
    id = stored.session.id
    if ref := parse_ref(query):
        record = (log.entries if ref.kind == "m" else log.blocks).get(ref.number)
        return [Hit(id, ref._replace(part=0), 0, record.time)] if record else []
    if not CALL_ID.fullmatch(query[:200]):
        return []
    entries = (entry for entry in log.entries.values() if query in entry.call_ids)
    return [Hit(id, Ref("m", entry.number), 0, entry.time) for entry in entries]


async def _found(stored: Stored, hits: Sequence[Hit], query: str) -> list[ShownHit]:
    found = []
    for hit in hits:
        _, record = stored.find(str(hit.ref))
        if isinstance(record, Block):
            kind: str = record.kind
            text = record.text
        else:
            [message] = await stored.messages([stored.session.log.original(record).content])
            kind = message.role
            text = message.text
        offset = len(without_colour(text[: hit.offset]))
        start, line = preview(without_colour(text), query, offset)
        line = f"…{line}" if start else line
        loose = hit.loose or lacks_a_short_word(text, query)
        found.append(ShownHit(hit.session, str(hit.ref), kind, hit.time, line, loose))
    return found
