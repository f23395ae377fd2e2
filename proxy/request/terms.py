"""The terms of a request: what its model, its provider and its client allow."""

from typing import NamedTuple

from foldline.engines.core.turn import ASSUMED_WINDOW, Terms
from foldline.engines.economics.baseline import previous_stop
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.upstream.lessons import Learned

RESERVED_SHARE = 0.25  # the most of a window that is kept free for the reply
FULL_SHARE = 0.9
SMALLEST_FULL = 4000  # of a window that is not known


class Room(NamedTuple):
    tokens: int  # of input, after room for the reply
    known: bool  # False for a guess, on which nothing may be cut


def terms_of(inbound: Inbound, cache: BranchCache, learned: Learned, expired: bool) -> Terms:
    envelope = inbound.body.envelope
    lineup = inbound.lineup
    prices = inbound.model.prices_for(cache_lifetime(inbound, cache), envelope)
    room = room_for(inbound, learned)
    takes_tools = envelope.tool_room >= max(len(lineup.tools), 1) and not inbound.is_blind
    return Terms(
        window=room.tokens,
        window_known=room.known,
        client_limit=inbound.client_limit,
        prices=prices,
        cache_cold=expired or prices.cache_read >= prices.cache_write,
        gauge=cache.counts.gauge,
        system_tokens=sum(message.tokens for message in envelope.system),
        tool_tokens=envelope.tool_tokens,
        takes_tools=takes_tools,
        can_look_up=takes_tools and envelope.can_call_tools,
        tool_names=lineup.renamed,
        engines=lineup.names,
        features=lineup.features,
    )


def room_for(inbound: Inbound, learned: Learned) -> Room:
    """A configured window holds, unless the upstream has refused less."""
    enforced = learned.value("window")
    limits = [limit for limit in (inbound.window or inbound.model.window, enforced) if limit]
    window = min(limits, default=ASSUMED_WINDOW)
    known = bool(limits)
    likely = learned.value("likely window")
    if 0 < likely < window:
        window = likely
        known = bool(learned.supposed("likely window"))  # this very request has been refused

    output = inbound.body.envelope.output_tokens
    tokens = window - min(output, int(window * RESERVED_SHARE))
    if learned.value("output counts against the window") and output < enforced:
        tokens = min(tokens, enforced - output)
    return Room(tokens, known)


def full_tokens(terms: Terms) -> int:
    """The size of prompt from which the window may be full."""
    return int(terms.window * FULL_SHARE) if terms.window_known else SMALLEST_FULL


def cache_lifetime(inbound: Inbound, cache: BranchCache) -> float:
    """In seconds; 0 where the provider keeps no cache."""
    asked_for = inbound.body.envelope.cache_seconds
    if asked_for is None or (asked_for == 0 and cache.cache_seen):
        return inbound.model.cache_seconds
    return asked_for


def cache_expired(inbound: Inbound, cache: BranchCache, now: float) -> bool:
    last_asked = cache.branch.entries[max(previous_stop(cache.branch) - 1, 0)].time
    return 0 < cache_lifetime(inbound, cache) < now - last_asked
