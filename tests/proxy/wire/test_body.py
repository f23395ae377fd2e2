import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.body import Splicer, split
from foldline.proxy.wire.chat.wire import Chat
from foldline.proxy.wire.chunks import Chunks
from foldline.proxy.wire.protocol import Additions, Unreadable

CHAT = Chat()
texts = st.text(max_size=12) | st.sampled_from(['"messages":[', "]}", "\\", "\ud83d", "\\ud83d"])
messages = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": texts})
spellings = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 1]),
        "separators": st.sampled_from([(",", ":"), (" , ", ": ")]),
    }
)


def read(data, previous=None, size=7, limit=1000):
    data = Chunks([data[at : at + size] for at in range(0, len(data), size)])
    return split(CHAT, data, previous, previous.spelling.shared(data) if previous else 0, limit)


@given(
    st.lists(messages, min_size=1, max_size=9),
    st.lists(st.tuples(st.integers(0, 9), st.lists(messages, min_size=1, max_size=3), texts)),
    spellings,
    st.booleans(),
    st.integers(1, 300),
)
def test_a_body_splits_alike_with_or_without_the_one_before(
    history, edits, spelling, head_first, size
):
    previous = None
    for keep, added, model in edits:
        history = history[:keep] + added
        fields = [("model", model), ("messages", history), ("x", {"messages": [1]})]
        data = json.dumps(dict(fields if head_first else fields[::-1]), **spelling).encode()
        body, fresh = read(data, previous, size), read(data)
        assert [json.loads(message.raw) for message in body.history] == history
        assert (body.history, body.spelling, body.envelope) == (
            fresh.history,
            fresh.spelling,
            fresh.envelope,
        )
        assert body.history[: body.same] == (previous.history[: body.same] if previous else [])
        spliced = Splicer(CHAT).splice(body.envelope, Additions(), body.history)
        assert json.loads(spliced) == json.loads(data)
        assert bytes(body.spelling) == data
        previous = body


@given(
    st.lists(st.tuples(st.integers(0, 120), st.binary(max_size=3), st.integers(0, 3)), max_size=4)
)
def test_a_damaged_body_is_refused_or_passed_on_and_never_misread(damage):
    said = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    data = json.dumps({"model": "m", "messages": said * 2, "stream": True}).encode()
    previous = read(data)
    for at, added, removed in damage:
        data = data[:at] + added + data[at + removed :]
    try:
        body = read(data, previous)
    except (ProxyError, Unreadable):
        return
    assert [json.loads(m.raw) for m in body.history] == json.loads(data)["messages"]


def test_only_new_messages_are_described():
    said = [{"role": "user", "content": str(n)} for n in range(50)]
    first = read(json.dumps({"messages": said[:49], "model": "a"}).encode())
    for body in ({"messages": said, "model": "a"}, {"model": "b", "messages": said}):
        second = read(json.dumps(body).encode(), first)
        assert second.same == 49
        assert all(a is b for a, b in zip(first.history, second.history, strict=False))


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b'{"messages":[{"role":"user"', "invalid_json"),
        (b"", "invalid_json"),
        (b'{"messages":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "too_deep"),
        (json.dumps({"messages": [{"role": "user"}] * 1001}).encode(), "too_many_messages"),
    ],
    ids=["cut", "empty", "deep", "many"],
)
def test_what_no_upstream_takes_is_refused(data, code):
    with pytest.raises(ProxyError) as refused:
        read(data)
    assert refused.value.code == code


@pytest.mark.parametrize(
    "data",
    [
        b"[]",
        b'{"prompt":"x"}',
        b'{"messages":"hello"}',
        b'{"messages":[]}',
        b'{"messages":[{"role":"narrator"}]}',
        b'{"messages":[{"role":"user"}],"messages":[{"role":"user"}]}',
        b'{"a":1,"a":  2,"messages":[{"role":"user"}]}',
    ],
)
def test_what_an_upstream_might_take_is_unreadable(data):
    with pytest.raises(Unreadable):
        read(data)
