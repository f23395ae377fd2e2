"""Finding the session that a person means."""

import re
from difflib import get_close_matches

from foldline.proxy.errors import ProxyError
from foldline.proxy.sessions.live import session_label
from foldline.storage.store import Listing, Store

CANDIDATES = 200
SUGGESTED = 5
WHOLE_ID = re.compile(r"[\w.-]{1,80}-[0-9a-f]{12}")
ID_ENDING = re.compile(r"[0-9a-f]{6,12}")


async def find_session(store: Store, wanted: str) -> Listing:
    """By its id, by the client's own name for it, or by the start of its id."""
    if listing := await store.listing(wanted):
        return listing
    near = await _sharing_most(store, wanted)
    named = [listing for listing in near if wanted and listing.identity.name == wanted]
    found = named or [listing for listing in near if listing.identity.id.startswith(wanted)]
    if wanted and len(found) == 1:
        return found[0]
    if found:
        ids = ", ".join(listing.identity.id for listing in found[:SUGGESTED])
        raise ProxyError(409, "ambiguous_session", f"{wanted!r} could be several sessions: {ids}.")
    if WHOLE_ID.fullmatch(wanted):
        message = f"Session {wanted} has been deleted, or belongs to another database."
        raise ProxyError(404, "no_session", message)
    known = {listing.identity.id for listing in (*near, *await store.listings(CANDIDATES))}
    nearest = get_close_matches(wanted[:200], sorted(known), SUGGESTED, cutoff=0)
    hint = f"Nearest: {', '.join(nearest)}." if nearest else "The store holds none yet."
    raise ProxyError(404, "no_session", f"No session {wanted!r}. {hint}")


async def sessions_like(store: Store, wanted: str) -> list[Listing]:
    """The newest few whose ids start as `wanted` does, or end with it."""
    found = await store.listings(SUGGESTED, 0, wanted) if len(wanted) > 2 else []
    named = await store.listings(CANDIDATES, 0, f"{session_label(wanted)}-")
    found += [listing for listing in named if listing.identity.name == wanted]
    if not found and ID_ENDING.fullmatch(wanted):
        count, _ = await store.totals()
        found = [each for each in await store.listings(count) if wanted in each.identity.id[-12:]]
    return list({listing.identity.id: listing for listing in found}.values())[:SUGGESTED]


async def _sharing_most(store: Store, wanted: str) -> list[Listing]:
    """The sessions whose ids share the longest start with `wanted`."""
    label = session_label(wanted)
    listings = await store.listings(CANDIDATES, 0, f"{label}-")
    listings += await store.listings(CANDIDATES, 0, wanted)
    near = list({listing.identity.id: listing for listing in listings}.values())
    length = len(label)
    while not near and (length := length - 1) > 0:
        near = await store.listings(CANDIDATES, 0, label[:length])
    return near
