"""Server-sent events, framed in any way that the standard allows."""

import re
from typing import Any, Protocol

import msgspec

from foldline.engines.core.errors import FoldlineError

KEEP_ALIVE = b": keep-alive\n\n"
BOUNDARY = re.compile(rb"((?:\r\n|\n|\r(?!\n)){2})")
BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")  # every boundary holds one of these


class EventTooLarge(FoldlineError):
    pass


class Event(msgspec.Struct, gc=False):
    raw: bytes  # as it came, with its blank line
    data: bytes  # empty for a comment


class Framing(Protocol):
    def feed(self, chunk: bytes) -> list[Event]: ...

    def close(self) -> list[Event]: ...


class Framer:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        if self._held:
            recent = self._held[-3:] + chunk
            self._held += chunk
            if len(self._held) > self._max_bytes:
                raise EventTooLarge(f"one stream event is over {self._max_bytes:,} bytes")
            if not any(pair in recent for pair in BLANK_LINES):
                return []
            chunk = bytes(self._held)
        blank_line = _blank_line(chunk)
        if blank_line is None:
            # A final CR may be half of a CRLF.
            cut = len(chunk) - chunk.endswith(b"\r")
            *pieces, rest = BOUNDARY.split(chunk[:cut])
            raws = [text + end for text, end in zip(pieces[::2], pieces[1::2], strict=True)]
            events = [_event(raw) for raw in raws]
            rest = rest + chunk[cut:]
        else:
            *pieces, rest = chunk.split(blank_line)
            events = []
            for text in pieces:
                name, _, data = text.partition(b"data: ")
                usual = not name or (
                    name.startswith(b"event:") and name.find(b"\n") == len(name) - 1
                )
                raw = text + blank_line
                events.append(Event(raw, data) if usual and b"\n" not in data else _event(raw))
        self._held = bytearray(rest)
        return events

    def close(self) -> list[Event]:
        """The last event, if the stream ended without its blank line."""
        rest = bytes(self._held).rstrip()
        return [_event(rest + b"\n\n")] if rest else []


def _blank_line(chunk: bytes) -> bytes | None:
    """What ends each event, if all lines end in LF or, as Google's do, all in CRLF."""
    if b"\r" not in chunk:
        return b"\n\n"
    if chunk.count(b"\r\n") == chunk.count(b"\r") == chunk.count(b"\n"):
        return b"\r\n\r\n"
    return None


def _event(raw: bytes) -> Event:
    lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
    data = (line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
    return Event(raw, b"\n".join(data))


def encode(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def named(value: dict[str, Any]) -> bytes:
    """An event that has its `type` as its name."""
    name = "".join(str(value.get("type", "")).split())
    return f"event: {name}\n".encode() + encode(msgspec.json.encode(value))
