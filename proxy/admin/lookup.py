"""Finding the session that a person means."""

from difflib import get_close_matches

from foldline.proxy.errors import ProxyError
from foldline.proxy.sessions.live import session_label
from foldline.storage.store import Listing, Store

CANDIDATES = 200
SUGGESTED = 5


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
    known = {listing.identity.id for listing in (*near, *await store.listings(CANDIDATES))}
    nearest = get_close_matches(wanted[:200], sorted(known), SUGGESTED, cutoff=0)
    hint = f"Nearest: {', '.join(nearest)}." if nearest else "The store holds none yet."
    raise ProxyError(404, "no_session", f"No session {wanted!r}. {hint}")


async def _sharing_most(store: Store, wanted: str) -> list[Listing]:
    """The sessions whose ids share the longest start with `wanted`."""
    label = session_label(wanted)
    prefixes = (f"{label}-", wanted)
    found = {x.identity.id: x for p in prefixes for x in await store.listings(CANDIDATES, 0, p)}
    near, length = list(found.values()), len(label)
    while not near and (length := length - 1) > 0:
        near = await store.listings(CANDIDATES, 0, label[:length])
    return near
