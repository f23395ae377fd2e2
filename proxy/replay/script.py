"""The requests that a recording's agent made, and the replies that it got."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

import orjson

from foldline.engines.core.message import Message
from foldline.proxy.http.routes import WIRES
from foldline.proxy.replay.recording import BadRecording, Recording
from foldline.proxy.wire.body import Body
from foldline.proxy.wire.protocol import Envelope, Unreadable

UNTIMED_SECONDS = 10.0  # between turns, where the recording has no times
ROOM_FOR_TOOLS = 64


@dataclass(frozen=True, slots=True)
class Cue:
    time: float
    body: Body
    reply: list[Message]


class Script:
    def __init__(self, recording: Recording, model: str | None, now: float) -> None:
        self.recording, self.wire = recording, WIRES[recording.wire]
        self._model, self._now = model, now
        messages = [self._describe(at) for at in range(len(recording.messages))]
        self._leading = list(takewhile(lambda message: message.role == "system", messages))
        self._history = messages[len(self._leading) :]
        self._said = recording.messages[len(self._leading) :]
        runs = groupby(range(len(self._history)), lambda at: self._history[at].role == "assistant")
        replies = (list(run) for is_reply, run in runs if is_reply)
        own = (run for run in replies if run[0] and not self._said[run[0]].inherited)
        self._replies = [(run[0], run[-1] + 1) for run in own]
        if not self._replies:
            raise BadRecording("holds no reply from a model, so there is nothing to replay.")

    def __len__(self) -> int:
        return len(self._replies)

    def __iter__(self) -> Iterator[Cue]:
        envelopes: dict[str, Envelope] = {}
        time, same = self._now - len(self) * UNTIMED_SECONDS, 0
        for start, stop in self._replies:
            model = self._model or self._said[start].model
            if model not in envelopes:
                envelopes[model] = self._envelope(model)
            time = self._said[start - 1].time or time + UNTIMED_SECONDS
            body = Body(self.wire, envelopes[model], self._history[:start], same)
            yield Cue(time, body, self._history[start:stop])
            same = start

    def _describe(self, at: int) -> Message:
        try:
            return self.wire.describe(orjson.dumps(self.recording.messages[at].value))
        except (Unreadable, orjson.JSONEncodeError) as error:
            raise BadRecording(f"has a fault in message {at + 1}: {error}.") from None

    def _envelope(self, model: str) -> Envelope:
        recorded = {**self.recording.fields, "model": model}
        fields = {name: orjson.dumps(value) for name, value in recorded.items()}
        envelope = self.wire.envelope(fields, self._leading)
        # Recordings drop the client's cache marks, which its requests will have had.
        envelope = replace(envelope, cache_seconds=self.recording.cache_seconds)
        called = frozenset(call.name for message in self._history for call in message.calls)
        if envelope.tool_names or not called:
            return envelope
        # What the provider counted beyond the first messages is the unrecorded prompt and tools.
        start = self._replies[0][0]
        known = sum(message.tokens for message in (*envelope.system, *self._history[:start]))
        unrecorded = max(self._said[start].prompt - known, 0)
        return replace(
            envelope,
            tool_names=called,
            tool_tokens=unrecorded,
            tool_room=ROOM_FOR_TOOLS,
            can_call_tools=True,
        )
