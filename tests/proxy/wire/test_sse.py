from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai._streaming import SSEDecoder

from foldline.proxy.wire.sse import EventTooLarge, Framer

LINES = st.sampled_from(["data: {}", "data:é文", "data:  x", ": note", "event: e", "id: 1", "", ""])
ENDS = st.sampled_from(["\n", "\r\n", "\r"])


def framed(chunks):
    framer = Framer(1000)
    return [event for chunk in chunks for event in framer.feed(chunk)] + framer.close()


@given(st.lists(st.tuples(LINES, ENDS), max_size=12), st.sets(st.integers(0, 100)))
def test_any_chunking_gives_the_data_that_the_sdk_reads(lines, cuts):
    data = "".join(line + end for line, end in lines).encode() + b"\n\n"
    events = framed(data[a:b] for a, b in pairwise([0, *sorted(cuts), 1000]))
    expected = [event.data for event in SSEDecoder().iter_bytes(iter([data])) if event.data]
    assert [event.data.decode() for event in events if event.data] == expected
    assert b"".join(event.raw for event in events).rstrip() == data.rstrip()


def test_a_byte_order_mark_and_a_missing_last_blank_line_lose_nothing():
    assert [event.data for event in framed([b"\xef\xbb\xbfdata: a\n\ndata: b"])] == [b"a", b"b"]


def test_an_endless_event_is_refused():
    with pytest.raises(EventTooLarge):
        framed([b"data: x\n"] * 200)
