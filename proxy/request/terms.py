"""The terms of a request: what its model, its provider and its client allow."""

from dataclasses import replace
from typing import NamedTuple

from foldline.engines.core.turn import ASSUMED_WINDOW, Terms
from foldline.proxy.request.client_limits import client_limit
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.prompt_cache import PromptCache
from foldline.proxy.upstream.counts import Counts
from foldline.proxy.upstream.lessons import Learned

RESERVED_SHARE = 0.25  # the most of a window that is kept free for the reply
FULL_SHARE = 0.9
SMALLEST_FULL = 4000  # of a window that is not known


class Room(NamedTuple):
    tokens: int  # of input, after room for the reply
    known: bool  # False for a guess, on which nothing may be cut


def terms_of(inbound: Inbound, counts: Counts, learned: Learned, cache: PromptCache) -> Terms:
    envelope = inbound.body.envelope
    lineup = inbound.lineup
    prices = inbound.model.prices_for(envelope)
    if not cache.lifetime:
        prices = replace(prices, cache_read=1, cache_write=1)
    room = room_for(inbound, learned)
    takes_tools = envelope.tool_room >= max(len(lineup.tools), 1) and not inbound.is_blind
    compacts_at = None
    if window := inbound.stated_window or inbound.setup.window:
        compacts_at = client_limit(inbound.agent, window, envelope.output_tokens, inbound.setup)
    return Terms(
        window=room.tokens,
        window_known=room.known,
        client_limit=compacts_at,
        prices=prices,
        cache_cold=cache.expired or prices.cache_read >= prices.cache_write,
        gauge=counts.gauge,
        system_tokens=sum(message.tokens for message in envelope.system),
        tool_tokens=envelope.tool_tokens,
        takes_tools=takes_tools,
        can_look_up=takes_tools and envelope.can_call_tools,
        tool_names=lineup.renamed,
        features=lineup.features,
    )


def room_for(inbound: Inbound, learned: Learned) -> Room:
    """A configured window holds, unless the upstream has refused less."""
    model = inbound.model
    output = inbound.body.envelope.output_tokens
    enforced = learned.value("window")
    windows = [window for window in (inbound.window or model.window, enforced) if window]
    rooms = [_less_reply(window, output) for window in windows]
    if model.input_limit and not inbound.window:
        rooms.append(model.input_limit)
    if learned.value("output counts against the window") and output < enforced:
        rooms.append(enforced - output)
    room = Room(min(rooms, default=_less_reply(ASSUMED_WINDOW, output)), known=bool(rooms))

    likely = learned.value("likely window")
    if 0 < likely < room.tokens:
        was_just_refused = learned.supposed("likely window") is not None
        return Room(likely, known=was_just_refused)
    return room


def full_tokens(terms: Terms) -> int:
    """The size of prompt from which the window may be full."""
    return int(terms.window * FULL_SHARE) if terms.window_known else SMALLEST_FULL


def _less_reply(window: int, output: int) -> int:
    return window - min(output, int(window * RESERVED_SHARE))
