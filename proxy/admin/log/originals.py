"""Getting originals back: by ref, and by search."""

from msgspec import Struct

from foldline.engines.core.message import Part
from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref
from foldline.engines.core.steps import Hit
from foldline.engines.recall.search import preview
from foldline.proxy.admin.figures import PAGE
from foldline.proxy.admin.log.inspection import item
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.admin.lookup import find_session
from foldline.proxy.errors import ProxyError
from foldline.proxy.services import Services

HITS, MOST_HITS = 20, 200


class Passage(Struct, frozen=True):
    ref: str
    kind: str  # a part's kind, or a block's
    name: str  # a call's tool
    text: str


class Original(Struct, frozen=True):
    ref: str
    role: str
    tokens: int
    preview: str


class Shown(Struct, frozen=True, omit_defaults=True):
    session: str
    ref: str
    kind: str  # a message's role, or a block's kind
    time: float
    parts: list[Passage]
    raw: str = ""  # a message as the client sent it
    children: tuple[str, ...] = ()  # this and the rest are a block's
    original_count: int = 0
    originals: tuple[Original, ...] = ()


class Found(Struct, frozen=True):
    session: str
    ref: str
    kind: str
    time: float
    preview: str


class Hits(Struct, frozen=True):
    hits: list[Found]  # best first


async def show(
    services: Services, session: str, ref: str, offset: int = 0, limit: int = PAGE
) -> Shown:
    """A message, a part of one, or a block with a page of the messages that it stands for."""
    async with opened(services, session) as stored:
        return await _shown(stored, ref, offset, limit)


async def _shown(stored: Stored, wanted: str, offset: int, limit: int) -> Shown:
    log, id = stored.session.log, stored.session.id
    ref, found = stored.find(wanted)
    if isinstance(found, Block):
        name = str(Ref("b", found.number))
        span = log.path(found.read)[found.start : found.stop]
        page = span[offset : offset + limit]
        messages = await stored.messages([log.original(entry).content for entry in page])
        items = (item(str(Ref("m", e.number)), m) for e, m in zip(page, messages, strict=True))
        return Shown(
            id,
            name,
            found.kind,
            found.time,
            [Passage(name, found.kind, found.topic, found.text)],
            children=tuple(str(Ref("b", number)) for number in found.children),
            original_count=len(span),
            originals=tuple(Original(i.ref, i.kind, i.tokens, i.preview) for i in items),
        )
    [message] = await stored.messages([log.original(found).content])
    parts = [_passage(ref._replace(part=at), part) for at, part in enumerate(message.parts, 1)]
    if ref.part > len(parts):
        raise ProxyError(404, "no_ref", f"{ref._replace(part=0)} has {len(parts)} part(s).")
    chosen = [parts[ref.part - 1]] if ref.part else parts
    return Shown(id, str(ref), message.role, found.time, chosen, message.raw.decode())


def _passage(ref: Ref, part: Part) -> Passage:
    return Passage(str(ref), part.kind, part.name if part.kind == "call" else "", part.text)


async def search(services: Services, query: str, session: str = "", limit: int = HITS) -> Hits:
    """In one session, or in all."""
    if not query.strip():
        raise ProxyError(400, "no_query", "Give the words to search for.")
    id = (await find_session(services.store, session)).identity.id if session else None
    hits = await services.store.search(query, limit, session=id)
    found: dict[Hit, Found] = {}
    for id in dict.fromkeys(hit.session for hit in hits):
        async with opened(services, id) as stored:
            found |= {hit: await _found(stored, hit, query) for hit in hits if hit.session == id}
    return Hits([found[hit] for hit in hits])


async def _found(stored: Stored, hit: Hit, query: str) -> Found:
    _, record = stored.find(str(hit.ref))
    kind: str
    if isinstance(record, Block):
        kind, text = record.kind, record.text
    else:
        [message] = await stored.messages([stored.session.log.original(record).content])
        kind, text = message.role, message.text
    start, line = preview(text, query, hit.offset)
    return Found(hit.session, str(hit.ref), kind, hit.time, "…" * bool(start) + line)
