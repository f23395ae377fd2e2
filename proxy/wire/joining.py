"""What joining rounds into one response takes on every protocol.

A round's events are of three kinds. Its *opening* is held until content comes, so that a round that
fails at once can be sent again unseen. Its *content* goes to the client as it arrives. Its *ending*
is held until it is known that no round follows.
"""

import re
from abc import abstractmethod
from collections.abc import Callable

import orjson

from foldline.engines.core.message import Message
from foldline.proxy.wire.protocol import Envelope, Failure, Reply, Round, Unreadable
from foldline.proxy.wire.sse import Event
from foldline.proxy.wire.values import Json, load_object, loads, mapping, number, string

ERROR_CHARACTERS = 2000
NEXT_TO_NO_OUTPUT = 16
DONE = b"[DONE]"
# An escaped backslash, a string's last half of a surrogate pair, or a string's first half.
HALVES = re.compile(rb'\\\\|(\\u[dD][89abAB]..)(?=")|(?<=")(\\u[dD][c-fC-F]..)')
STATUSES = {
    "context_length_exceeded": 400,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "usage_limit_reached": 429,
    "server_error": 500,
    "server_is_overloaded": 503,
}


def openai_status(error: Json) -> int:
    """The HTTP status that an error inside a stream stands for."""
    if 400 <= (status := number(error.get("code"))) < 600:
        return status
    code = string(error.get("code"))
    invalid = code.startswith("invalid") or error.get("type") == "invalid_request_error"
    return STATUSES.get(code, 400 if invalid else 502)


class Joiner(Reply):
    def __init__(
        self,
        envelope: Envelope,
        hidden: frozenset[str],
        write: Callable[[Json], Message],
        error: Callable[[int, str, str], bytes],
    ) -> None:
        super().__init__(envelope, hidden)
        self._write = write
        self._error = error
        self._rounds = 0  # those that ended well
        self._hid = False  # whether any of them made a hidden call
        self._started = False  # whether the client has had anything
        self._opening: list[bytes] | None = []  # None once the round has had content
        self._unsent_opening = b""  # of the last round
        self._failure: Failure | None = None
        self._body = b""  # of the last round that came whole
        self._half = b""  # of a character that the next event completes

    @abstractmethod
    def _take(self, value: Json, raw: bytes) -> bytes:
        """`feed`, for an event that holds a JSON object."""

    @abstractmethod
    def _close(self) -> Round:
        """End the round in progress. If it failed, keep nothing of it."""

    @abstractmethod
    def _error_events(self, failure: Failure) -> bytes:
        """The events that end a stream with an error that did not come inside one."""

    def feed(self, event: Event) -> bytes:
        if not event.data:
            return event.raw if self._started else b""
        if event.data.startswith(DONE):
            return self._unread(event)
        try:
            value = orjson.loads(event.data)
        except orjson.JSONDecodeError:  # as it is for half a character
            event = self._whole_characters(event)
            try:
                value = loads(event.data)
            except Unreadable:
                value = None
        return self._take(value, event.raw) if isinstance(value, dict) else self._unread(event)

    def _whole_characters(self, event: Event) -> Event:
        """Some servers cut their deltas inside an emoji. Its first half waits for the second."""
        earlier = self._half

        def moved(found: re.Match[bytes]) -> bytes:
            if found[1]:
                self._half = found[1]
                return b""
            if found[2]:
                half = self._half
                self._half = b""
                return half + found[2]
            return found[0]

        raw = HALVES.sub(moved, event.raw)
        self._half = earlier
        return Event(raw, HALVES.sub(moved, event.data))

    def _unread(self, event: Event) -> bytes:
        return self._open(event.raw)

    def end_round(self, full: int | None = None) -> Round:
        round = self._close()
        if not round.failure:
            self._rounds += 1
            self._hid |= any(call.name in self.hidden for call in round.calls)
            self._unsent_opening = b"".join(self._opening or ())
        if full is not None and round.found_no_room(full) and not self._wants_no_output:
            round = Round(usage=round.usage, failure=self._no_room())
            self._rounds -= 1
        self._opening = []
        self._failure = None
        self.ended = False
        return round

    @property
    def _wants_no_output(self) -> bool:
        """A client that warms a cache or tests a key asks for next to none."""
        fields = self.envelope.fields
        return (
            fields.get("max_tokens") == b"0" or 0 < self.envelope.output_tokens <= NEXT_TO_NO_OUTPUT
        )

    def _no_room(self) -> Failure:
        message = "The prompt exceeds the context window, and left no room for a reply."
        return Failure(400, self._error(400, message, "context_length_exceeded"), self.finish())

    def fail(self, failure: Failure) -> bytes:
        return failure.came_as or self._error_events(failure)

    def _fail_inside(self, status: int, body: bytes, raw: bytes) -> None:
        """Note an error that came as `raw` inside a 200, after any events that are still held."""
        self._failure = Failure(status, body, b"".join(self._opening or ()) + raw)

    @property
    def _untouched(self) -> bool:
        """Whether the response is one round that hid nothing."""
        return self._rounds == 1 and not self._hid

    def _open(self, raw: bytes) -> bytes:
        """An event that is no content waits for some, so that its round can still be retried."""
        if self._opening is None:
            return raw
        self._opening.append(raw)
        return b""

    def _send(self, raw: bytes) -> bytes:
        """Content, after any opening that has been waiting for it."""
        if self._opening is None:
            return raw
        opening = self._opening
        self._opening = None
        self._started = True
        return b"".join(opening) + raw

    def _interrupted(self, cause: str = "before its end") -> Failure:
        message = f"The upstream's reply stopped {cause}."
        return Failure(502, self._error(502, message, "upstream_interrupted"))

    def _reason(self, reason: str, calls: bool, for_calls: str, for_stop: str) -> str:
        """Why the response ends, given whether the client has calls to answer."""
        if calls and reason in (for_stop, "") and self.hidden:
            return for_calls
        return for_stop if not calls and reason == for_calls and not self._untouched else reason

    def _error_of(self, failure: Failure) -> Json:
        """The failure's body, if it has an `error` object; otherwise its text in such a body."""
        try:
            body = load_object(failure.body)
        except Unreadable:
            body = {}
        if mapping(body.get("error")):
            return body
        text = string(body.get("error")) or failure.body.decode(errors="replace")
        return load_object(self._error(failure.status, text[:ERROR_CHARACTERS], "upstream_error"))
