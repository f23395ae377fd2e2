"""Upstream replies as bytes, and a wire's reading of them, without sockets."""

import json
from itertools import chain

from hypothesis import strategies as st

from foldline.proxy.wire.chat.wire import Chat
from foldline.proxy.wire.gemini.wire import Gemini
from foldline.proxy.wire.messages.wire import Messages
from foldline.proxy.wire.responses.wire import Responses
from foldline.proxy.wire.sse import Framer
from tests.support.dialect import dumps
from tests.support.script import Request
from tests.support.upstream import MODEL, Upstream

WIRES = {wire.name: wire for wire in (Chat(), Messages(), Responses(), Gemini(MODEL, "events"))}
OURS = "lookup_history"
ODD_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 2**70, 1.5, "", "x", "\ud83d", OURS, "text", "message"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "content", "name", "id"]), inner)
    ),
    max_leaves=4,
)


def spoken(protocol, answers, stream=True, **rules):
    """What the mock upstream sends for each answer: a list of events, or a whole body."""
    upstream, said = Upstream(**rules), []
    dialect = upstream.dialects[protocol]
    for number, answer in enumerate(answers, 1):
        body = {"model": MODEL, "store": False, "stream_options": {"include_usage": True}}
        request = Request(
            protocol, "POST", f"/models/{MODEL}:", "", {}, b"", body, tokens=1000 * number
        )
        whole = upstream.whole(request, dialect, answer)
        said.append(list(chain(*dialect.stream(request, whole))) if stream else dumps(whole))
    return said


def envelope(protocol, leading=(), **fields):
    wire, fields = WIRES[protocol], {name: dumps(value) for name, value in fields.items()}
    return wire.envelope(fields, [wire.describe(dumps(value)) for value in leading])


def new_reply(protocol, stream=True, hidden=(OURS,)):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return WIRES[protocol].reply(envelope(protocol, **options), frozenset(hidden))


def play(reply, said, chunk=0):
    """Give a reply one round. Returns what the client gets at once, and the round."""
    if isinstance(said, bytes):
        reply.load(said)
        return b"", reply.end_round()
    framer, data = Framer(10**8), b"".join(said)
    chunks = [data[at : at + chunk] for at in range(0, len(data), chunk)] if chunk else said
    events = [event for piece in chunks for event in framer.feed(piece)] + framer.close()
    return b"".join(map(reply.feed, events)), reply.end_round()


def values_in(events):
    lines = b"".join(events).splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


@st.composite
def damaged(draw, value):
    """The JSON value with something inside it removed, or replaced by an odd value."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 5)) == 5:
        return draw(ODD_VALUES)
    changed = value.copy()
    at = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 5)) == 5:
        del changed[at]
    else:
        changed[at] = draw(damaged(value[at]))
    return changed
