"""How much of a request repeats the one before it, and so could be read from a prompt cache."""

from foldline.engines.core.branch import Branch, last_reply
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.sessions.placement import Place
from foldline.proxy.wire.caching.lifetimes import SHORT
from foldline.proxy.wire.protocol import Envelope


def unchanged(inbound: Inbound, place: Place) -> int | None:
    """How many messages the previous request began with. None if not even its head is the same."""
    branch = place.cache.branch
    earlier = place.earlier
    if earlier is None:
        return last_reply(branch.messages) or None
    if not _same_head(inbound.body.envelope, earlier.body.envelope):
        return None
    same = inbound.body.same if inbound.previous is earlier else 0
    before = earlier.branch.messages
    stop = min(len(before), len(branch))
    while same < stop and before[same].key == branch.messages[same].key:
        same += 1
    return same


def _same_head(now: Envelope, then: Envelope) -> bool:
    if now is then:
        return True
    if now.model != then.model or now.fields.get("tools") != then.fields.get("tools"):
        return False
    return [message.key for message in now.system] == [message.key for message in then.system]


def marks_would_pay(inbound: Inbound, place: Place) -> bool:
    """Whether to set cache marks for a client that has set none.

    A write costs more than plain input, so there must be reason to expect that it will be read: the
    conversation is seen to continue, it keeps its beginning, and its pauses are short enough.
    """
    envelope = inbound.body.envelope
    if not envelope.needs_marks or envelope.cache_seconds:
        return False
    branch = place.cache.branch
    reply = last_reply(branch.messages)
    same = unchanged(inbound, place)
    if not reply or same is None or same < reply:
        return False
    # A reply that the proxy never relayed may be an example in a one-shot prompt.
    follows_a_request = place.earlier is not None and len(place.earlier.branch) == reply
    if not (follows_a_request or branch.entries[reply].relayed):
        return False
    return _had_a_short_pause(branch, reply, place.now)


def _had_a_short_pause(branch: Branch, reply: int, now: float) -> bool:
    """Among the last two. One long pause is a person thinking, and two are the client's pace."""
    asked = branch.entries[reply - 1].time
    if now - asked < SHORT:
        return True
    for position in range(reply - 1, 0, -1):
        is_reply = branch.messages[position].role == "assistant"
        if is_reply and branch.messages[position - 1].role != "assistant":
            return asked - branch.entries[position - 1].time < SHORT
    return False
