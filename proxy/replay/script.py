"""The requests that a recording's agent made, and the replies that it got."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

import orjson

from foldline.engines.core.message import Message
from foldline.engines.economics.prices import Usage
from foldline.proxy.http.routes import WIRES
from foldline.proxy.replay.recording import BadRecording, Recording, Said
from foldline.proxy.upstream.counts import DENSEST, SETTLING_TOKENS, SPARSEST
from foldline.proxy.wire import catalogue
from foldline.proxy.wire.body import Body
from foldline.proxy.wire.protocol import Envelope, Unreadable

UNTIMED_SECONDS = 10.0  # between turns, where the recording has no times
ROOM_FOR_TOOLS = 64
INLINE_WIRES = ("messages", "responses")


@dataclass(frozen=True, slots=True)
class Cue:
    time: float
    body: Body
    reply: list[Message]
    usage: Usage | None  # as recorded
    summaries: list[Said]  # of the client's compactions since the cue before
    restarts: bool  # its history does not continue that of the cue before


class Script:
    def __init__(self, recording: Recording, model: str | None, now: float) -> None:
        self.recording = recording
        self.wire = WIRES[recording.wire]
        self.model = model
        self._now = now
        messages = [self._describe(at) for at in range(len(recording.messages))]
        self._leading = list(takewhile(lambda message: message.role == "system", messages))
        self._history = messages[len(self._leading) :]
        self._said = recording.messages[len(self._leading) :]

        replies = list(self._own_replies())
        if not replies:
            raise BadRecording("holds no reply from a model, so there is nothing to replay.")
        billed = [reply for reply in replies if self._said[reply[-1]].usage]
        self.has_usage = bool(billed)
        self.unbilled = len(replies) - len(billed)  # replies whose usage is not recorded
        self._replies = billed or replies

    def __len__(self) -> int:
        return len(self._replies)

    def cues(self, is_spared: Callable[[], bool]) -> Iterator[Cue]:
        """`is_spared` is asked at each compaction whether the client can now do without it."""
        envelopes: dict[str, Envelope] = {}
        time = self._now - len(self) * UNTIMED_SECONDS
        history: list[Message] = []
        read = 0
        for reply in self._replies:
            same = len(history)
            summaries = []
            for at in range(read, reply.start):
                said = self._said[at]
                if not said.is_summary:
                    history.append(self._history[at])
                    continue
                summaries.append(said)
                if said.inherited or not history or not is_spared():
                    history = [self._history[at]]
                    same = 0
            read = reply.start

            ending = self._said[reply[-1]]
            model = self.model or ending.model
            if model not in envelopes:
                envelopes[model] = self._envelope(model, history, ending.usage)
            time = self._said[reply.start - 1].time or time + UNTIMED_SECONDS
            body = Body(self.wire, envelopes[model], history[:], same)
            said_back = self._history[reply.start : reply.stop]
            yield Cue(time, body, said_back, ending.usage, summaries, restarts=not same)

    def side_calls(self) -> list[Said]:
        """The recorded calls that no cue stands for."""
        last = self._said[self._replies[-1].stop :]
        calls = [*self.recording.side_calls, *last]
        if self._history[0].role == "assistant":  # the log begins midway
            calls.append(self._said[0])
        return [said for said in calls if said.usage and not said.inherited]

    def density(self) -> float:
        """The provider's tokens for each estimated one, by how the recorded prompts grew."""
        counted = estimated = SETTLING_TOKENS
        for before, reply in pairwise(self._replies):
            then = self._said[before[-1]].usage
            now = self._said[reply[-1]].usage
            between = slice(before.start, reply.start)
            compacted = any(said.is_summary for said in self._said[between])
            if then and now and now.prompt > then.prompt and not compacted:
                counted += now.prompt - then.prompt
                estimated += sum(message.tokens for message in self._history[between])
        return min(max(counted / estimated, SPARSEST), 2 * DENSEST)

    def _own_replies(self) -> Iterator[range]:
        """A reply is a run of the model's messages. A recorded usage ends it."""
        start = 0
        for at, message in enumerate(self._history):
            if message.role != "assistant":
                start = at + 1
                continue
            following = self._history[at + 1 : at + 2]
            if self._said[at].usage or not following or following[0].role != "assistant":
                if start and not self._said[at].inherited:
                    yield range(start, at + 1)
                start = at + 1

    def _describe(self, at: int) -> Message:
        try:
            return self.wire.describe(orjson.dumps(self.recording.messages[at].value))
        except (Unreadable, orjson.JSONEncodeError) as error:
            raise BadRecording(f"has a fault in message {at + 1}: {error}.") from None

    def _envelope(self, model: str, history: list[Message], usage: Usage | None) -> Envelope:
        """From the model's first request."""
        recorded = {**self.recording.fields, "model": model}
        fields = {name: orjson.dumps(value) for name, value in recorded.items()}
        envelope = replace(
            self.wire.envelope(fields, self._leading),
            model=model,
            # Recordings drop the client's cache marks, which its requests will have had.
            cache_seconds=self.recording.cache_seconds,
            needs_marks=False,
        )
        called: set[str] = set()
        for message in self._history:
            called.update(call.name for call in message.calls)
        if envelope.tool_names or not called:
            return envelope
        # What the provider counted beyond the messages is the unrecorded prompt and tools.
        known = sum(message.tokens for message in (*envelope.system, *history))
        inline = self.wire.name in INLINE_WIRES and catalogue.takes_tools_inline(model)
        return replace(
            envelope,
            tool_names=frozenset(called),
            tool_tokens=max(usage.prompt - known, 0) if usage else 0,
            tool_room=ROOM_FOR_TOOLS,
            can_call_tools=True,
            takes_tools_inline=inline,
        )
