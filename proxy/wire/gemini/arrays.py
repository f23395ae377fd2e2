"""A stream that is one JSON array, as `streamGenerateContent` sends without `alt=sse`."""

import re

from foldline.proxy.wire.sse import Event, EventTooLarge

# Each stops at the next byte that matters, and neither looks at a byte twice.
INSIDE_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
OUTSIDE_STRING = re.compile(rb'(?:[^"{}]++|"[^"\\]{0,200}+")*+')


class ArrayFramer:
    """Gives an event for each object. Its `raw` opens with a comma, even if it is the first."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held = bytearray()
        self._read = 0  # how much of `_held` has been looked at
        self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[Event]:
        self._held += chunk
        events = []
        while self._find_end():
            raw = bytes(self._held[: self._read])
            del self._held[: self._read]
            self._read = 0
            start = raw.index(b"{")
            spacing = raw[:start].translate(None, b"[,")
            events.append(Event(b"," + spacing + raw[start:], raw[start:]))
        if len(self._held) > self._max_bytes:
            raise EventTooLarge(f"one stream event is over {self._max_bytes:,} bytes")
        return events

    def close(self) -> list[Event]:
        """What is left is the closing bracket, or an object that broke off."""
        return []

    def _find_end(self) -> bool:
        """Read on until an element ends. False if the bytes run out first."""
        while True:
            pattern = INSIDE_STRING if self._in_string else OUTSIDE_STRING
            self._read = pattern.match(self._held, self._read).end()  # type: ignore[union-attr]
            byte = bytes(self._held[self._read : self._read + 1])
            if byte in (b"", b"\\"):  # a last backslash waits for what it escapes
                return False
            self._read += 1
            if byte == b'"':
                self._in_string = not self._in_string
            elif byte == b"{":
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    return True
