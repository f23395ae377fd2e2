"""A body in the chunks in which it arrived. Joining megabytes takes longer than comparing them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate


class Chunks:
    def __init__(self, chunks: Sequence[bytes]) -> None:
        self._chunks = chunks
        self._starts = list(accumulate(map(len, chunks), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __bytes__(self) -> bytes:
        return b"".join(self._chunks)

    def between(self, start: int, stop: int) -> bytes:
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
        touched = zip(self._chunks[first:last], self._starts[first:last], strict=False)
        return b"".join([memoryview(c)[max(start - at, 0) : stop - at] for c, at in touched])

    def repeats(self, pieces: Sequence[bytes], starts: Sequence[int]) -> int:
        """How many of these consecutive pieces it opens with. `starts` ends with their end."""
        count = 0
        for chunk, base in zip(self._chunks, self._starts, strict=False):
            stop = bisect_right(starts, base + len(chunk)) - 1  # those before it end in this chunk
            if count < stop and starts[count] < base:
                if self.between(starts[count], starts[count + 1]) != pieces[count]:
                    break
                count += 1
            run = stop - count
            while count < stop:
                # One comparison of many pieces is far quicker than many of one.
                if chunk.startswith(b"".join(pieces[count : count + run]), starts[count] - base):
                    count += run
                    run = min(run, stop - count)
                elif not (run := run // 2):
                    return count
        return count
