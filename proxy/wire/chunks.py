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
            end = base + len(chunk)
            while count < len(pieces) and starts[count + 1] <= end:
                start = starts[count]
                if start >= base:
                    same = chunk.startswith(pieces[count], start - base)
                else:
                    same = self.between(start, starts[count + 1]) == pieces[count]
                if not same:
                    return count
                count += 1
        return count
