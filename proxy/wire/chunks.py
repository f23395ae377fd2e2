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
        first = bisect_right(self._starts, start) - 1
        last = min(bisect_left(self._starts, stop), len(self._chunks))
        slices = []
        for index in range(first, last):
            base = self._starts[index]
            slices.append(memoryview(self._chunks[index])[max(start - base, 0) : stop - base])
        return b"".join(slices)

    def repeats(self, pieces: Sequence[bytes], starts: Sequence[int]) -> int:
        """How many of these consecutive pieces it opens with. `starts` ends with their end."""
        count = 0
        for chunk, base in zip(self._chunks, self._starts, strict=False):
            stop = bisect_right(starts, base + len(chunk)) - 1  # those before it end in this chunk
            if count < stop and starts[count] < base:  # it began in an earlier chunk
                if self.between(starts[count], starts[count + 1]) != pieces[count]:
                    return count
                count += 1
            # Most chunks repeat whole, and one comparison of many pieces is quicker than many.
            if not chunk.startswith(b"".join(pieces[count:stop]), starts[count] - base):
                while count < stop and chunk.startswith(pieces[count], starts[count] - base):
                    count += 1
                if count < stop:
                    return count
            count = stop
        return count
