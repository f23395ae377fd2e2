from itertools import accumulate, takewhile

from hypothesis import given
from hypothesis import strategies as st

from foldline.proxy.wire.chunks import Chunks

runs = st.lists(st.sampled_from([b"", b"a", b"aa", b"aaaaa", b"ab"]))


@given(
    runs, runs.map(lambda pieces: list(filter(None, pieces))), st.integers(0, 9), st.integers(0, 9)
)
def test_chunks_behave_as_their_joined_bytes(chunks, pieces, start, length):
    whole, starts = b"".join(chunks), list(accumulate(map(len, pieces), initial=0))
    expected = len(list(takewhile(bool, map(whole.startswith, pieces, starts))))
    assert Chunks(chunks).repeats(pieces, starts) == expected
    assert Chunks(chunks).between(start, start + length) == whole[start : start + length]
