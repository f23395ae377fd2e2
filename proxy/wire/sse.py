"""Server-sent events, framed in any way that the standard allows."""

import re
from typing import NamedTuple

KEEP_ALIVE = b": keep-alive\n\n"
BOUNDARY = re.compile(rb"((?:\r\n|\n|\r(?!\n)){2})")


class EventTooLarge(Exception):
    pass


class Event(NamedTuple):
    raw: bytes  # as it came, with its blank line
    data: bytes  # empty for a comment


class Framer:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[Event]:
        if self._held:
            self._held.append(chunk)
            self._size += len(chunk)
            if self._size > self._max_bytes:
                raise EventTooLarge(f"one stream event is over {self._max_bytes:,} bytes")
            if b"\n" not in chunk and b"\r" not in chunk:
                return []
            chunk = b"".join(self._held)
        if b"\r" in chunk:
            # A final CR may be half of a CRLF.
            cut = len(chunk) - chunk.endswith(b"\r")
            *pieces, rest = BOUNDARY.split(chunk[:cut])
            raws = [text + end for text, end in zip(pieces[::2], pieces[1::2], strict=True)]
            events, rest = [_event(raw) for raw in raws], rest + chunk[cut:]
        else:
            *pieces, rest = chunk.split(b"\n\n")
            events = [
                Event(text + b"\n\n", text[6:])
                if text.startswith(b"data: ") and b"\n" not in text
                else _event(text + b"\n\n")
                for text in pieces
            ]
        self._held, self._size = [rest] if rest else [], len(rest)
        return events

    def close(self) -> list[Event]:
        """The last event, if the stream ended without its blank line."""
        rest = b"".join(self._held).rstrip()
        return [_event(rest + b"\n\n")] if rest else []


def _event(raw: bytes) -> Event:
    lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
    data = (line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
    return Event(raw, b"\n".join(data))


def encode(data: bytes, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"
