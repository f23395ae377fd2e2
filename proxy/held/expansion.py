"""Turning a request that uses ids into the body that a client without them would have sent.

The body keeps the client's spelling, so that the short request is what goes upstream for as long as
there is nothing to change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from foldline.engines.core.message import Message
from foldline.proxy.held.link import Link
from foldline.proxy.wire.body import Body, Spelling, carried_over, prompt_in
from foldline.proxy.wire.protocol import Fields, Holding, Reference, Unreadable
from foldline.proxy.wire.values import without

UNSEEN = "the server holds history that foldline never saw"


def started(body: Body, holding: Holding, earlier: Body | None) -> Body:
    """A body that has its whole history, and may ask the server to hold that."""
    fields = body.envelope.fields
    if holding.field not in fields:
        return body
    return _with_envelope(body, without(fields, [holding.field]), body.envelope.leading, earlier)


def continued(body: Body, holding: Holding, link: Link) -> Body:
    """The history that the link stands for, and then the body's own messages."""
    expanded = Body(
        body.wire,
        body.envelope,
        [*link.history, *body.envelope.leading, *body.history],
        link.same,
        Spelling(closing=bytes(body.spelling)),
        unspelled=link.size,
        forwardable=link.stored.mirrored or not link.stored.whole,
    )
    earlier = link.cache.body if link.cache else None
    fields = {**link.inherited, **without(body.envelope.fields, [holding.field])}
    expanded = _with_envelope(expanded, fields, link.leading, earlier)
    if link.stored.whole or expanded.envelope.bypass:
        return expanded
    return unseen(expanded, holding.field)


def unseen(body: Body, through: str) -> Body:
    """A body that can only pass through. `through` is what the client used to refer to history."""
    reason = f"{UNSEEN} ({through})"
    if not body.history:
        raise Unreadable(reason)
    return replace(body, envelope=replace(body.envelope, bypass=reason))


def references(body: Body) -> dict[int, str]:
    """The ids that the body's new messages refer to, by position."""
    new = enumerate(body.history[body.same :], body.same)
    return {at: message.parts[0].name for at, message in new if type(message) is Reference}


def resolved_before(body: Body, earlier: Body, positions: Sequence[int]) -> dict[int, Message]:
    """What the earlier body had in place of the same references at the same positions."""
    spelled = earlier.spelling.pieces
    first = len(earlier.envelope.leading)
    found = {}
    for at in positions:
        index = 2 * (first + at) + 1
        if index < len(spelled) and spelled[index] == body.history[at].raw:
            found[at] = earlier.history[at]
    return found


def resolved(body: Body, found: Mapping[int, Message], earlier: Body | None) -> Body:
    history = body.history[:]
    for at, message in found.items():
        history[at] = message
    return replace(body, history=history, same=carried_over(history, earlier, body.same))


def _with_envelope(
    body: Body, fields: Fields, leading: Sequence[Message], earlier: Body | None
) -> Body:
    """The earlier body's envelope serves again if it can, since much is cached by its identity."""
    if earlier and not earlier.envelope.bypass:
        envelope = earlier.envelope
        if envelope.fields == fields and envelope.leading == leading:
            envelope = body.wire.with_history(envelope, body.history)
            return replace(body, envelope=envelope, prompt=earlier.prompt)
    envelope = body.wire.with_history(body.wire.envelope(fields, leading), body.history)
    return replace(body, envelope=envelope, prompt=prompt_in(envelope))
