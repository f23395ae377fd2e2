"""Whether some words were in view on a turn and, if not, who left them out.

The view is read in full, so that answer is certain. The rest of a session may be very long, so it
is looked up in the search index, which knows only whole words.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from foldline.engines.core.records import Entry, Version
from foldline.engines.core.refs import Ref
from foldline.engines.core.steps import Hit
from foldline.proxy.admin.history.items import Item
from foldline.proxy.admin.history.sent import StoredRound
from foldline.proxy.admin.log.matches import holds

SEARCHED_HITS = 50


class Sighting(Struct, frozen=True):
    query: str
    in_view: bool
    seen_in: list[str]  # refs, or words such as "system" for what has none
    unseen_in: list[str]  # messages that held them, and that foldline left out or shortened
    dropped_in: list[str]  # earlier messages that held them, and that the client no longer sent so


async def sighting(
    sent: StoredRound, view: Sequence[Item], unseen: Sequence[range], query: str
) -> Sighting:
    seen_in = list(dict.fromkeys(_seen_in(sent, view, query)))

    def was_left_out(entry: Entry) -> bool:
        return sent.branch.holds(entry) and any(entry.position in span for span in unseen)

    def was_dropped(entry: Entry) -> bool:
        if not sent.branch.holds(entry):
            return entry.time < sent.report.time
        return sent.past.version(entry).key != entry.version.key

    left_out = await _holding(sent, query, was_left_out, sent.past.version)
    dropped = await _holding(sent, query, was_dropped, lambda entry: entry.version)
    unseen_in = [ref for ref in left_out if ref not in seen_in]
    dropped_in = [ref for ref in dropped if ref not in seen_in and ref not in left_out]
    return Sighting(query, bool(seen_in), seen_in, unseen_in, dropped_in)


def _seen_in(sent: StoredRound, view: Sequence[Item], query: str) -> Iterator[str]:
    if any(holds(message.text, query) for message in sent.system):
        yield "system"
    tools = sent.rebuilt.envelope.fields.get("tools", b"") if sent.rebuilt else b""
    if holds(tools.decode(errors="replace"), query):
        yield "tools"
    for shown in view:
        if holds(shown.text, query) or holds(shown.reasoning, query):
            yield shown.ref or shown.sent


async def _holding(
    sent: StoredRound,
    query: str,
    is_wanted: Callable[[Entry], bool],
    version: Callable[[Entry], Version],
) -> list[str]:
    """The refs of the wanted entries that hold the words in that version, oldest first."""
    stored = sent.stored
    logged = stored.session.log.entries

    def accept(hit: Hit) -> bool:
        entry = logged.get(hit.ref.number) if hit.ref.kind == "m" else None
        return entry is not None and is_wanted(entry)

    store = stored.services.store
    hits = await store.search(query, SEARCHED_HITS, session=stored.session.id, accept=accept)
    numbers = sorted(hit.ref.number for hit in hits)
    entries = [logged[number] for number in numbers]
    messages = await stored.messages([version(entry).content for entry in entries])
    pairs = zip(entries, messages, strict=True)
    return [str(Ref("m", entry.number)) for entry, said in pairs if holds(said.text, query)]
