"""What the recording's provider would have counted for the requests that foldline sends.

The counts are in the recording's own units, so that the two bills can be compared:

- A request that foldline has not changed gets the recorded usage, exactly.
- A view that only grows gains as many tokens as the recorded prompt did. A rewritten one is
  estimated, at the density that the recording shows.
- The cache holds the request before. What it lost in the recording, it loses here too.
- The output is the recorded one, and fresh input is written to the cache as it was there.

Where nothing was recorded, the counts are estimates and the cache goes by the clock.
"""

from collections.abc import Sequence
from typing import NamedTuple

from foldline.engines.core.message import Message
from foldline.engines.economics.prices import Usage
from foldline.proxy.replay.script import Cue
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.upstream.models import Model

LARGEST_ROUNDING = 2048  # caches hold whole blocks, so even a hit leaves some tokens out


class Counted(NamedTuple):
    cue: Cue
    outgoing: Outgoing
    prompt: int


class Counter:
    def __init__(self, density: float) -> None:
        self._density = density
        self._head = 0  # what no rewrite removes: the system prompt, tools and whatever is unlogged
        self._last: Counted | None = None

    @property
    def is_rewritten(self) -> bool:
        """Whether the last request differed from the client's own."""
        return self._last is not None and self._last.outgoing.altered

    def count(self, cue: Cue, outgoing: Outgoing, model: Model) -> Usage:
        if cue.restarts:
            self._head = _own_head(cue)
            if cue.usage:
                self._head = max(cue.usage.prompt - self._scaled(_tokens(cue.body.history)), 0)

        if cue.usage and not outgoing.altered:
            usage = cue.usage
        else:
            prompt, repeated = self._size(cue, outgoing)
            lifetime = cue.body.envelope.cache_seconds or model.cache_seconds
            cached = min(repeated, self._held(cue, lifetime))
            if cue.usage:
                usage = _like(cue.usage, prompt, cached)
            else:
                charges_writes = model.prices.cache_write > 1
                written = prompt - cached if charges_writes else 0
                output = _tokens(cue.reply)
                usage = Usage(prompt, cached, output, written)
        self._last = Counted(cue, outgoing, usage.prompt)
        return usage

    def _size(self, cue: Cue, outgoing: Outgoing) -> tuple[int, int]:
        """The prompt's tokens, and how many of them repeat the start of the last prompt."""
        last = self._last
        offer = _offer(cue, outgoing)
        prompt = self._head + self._scaled(offer + _tokens(outgoing.messages))
        if last is None or last.cue.body.envelope is not cue.body.envelope:
            return prompt, 0
        if offer != _offer(last.cue, last.outgoing):
            return prompt, self._head if outgoing.additions.goes_inline else 0

        same = _common_start(outgoing.messages, last.outgoing.messages)
        if len(same) < len(last.outgoing.messages):
            return prompt, self._head + self._scaled(offer + _tokens(same))
        growth = self._scaled(outgoing.estimate - last.outgoing.estimate)
        if cue.usage and last.cue.usage and not cue.summaries:
            recorded_growth = cue.usage.prompt - last.cue.usage.prompt
            # A client that drops old text takes less from a view, which has hidden most of it.
            if recorded_growth > 0:
                growth = recorded_growth
        return last.prompt + growth, last.prompt + growth

    def _held(self, cue: Cue, lifetime: float) -> int:
        """How many tokens the cache can give, if the prompt starts as the last one did."""
        last = self._last
        if last is None:
            return 0
        now = cue.usage
        then = last.cue.usage
        if now is None or then is None or cue.summaries:
            # After a compaction that foldline has spared, the recorded miss would not have come.
            caches = then is None or then.cached + then.written > 0
            in_time = cue.time - last.cue.time <= lifetime
            return last.prompt if caches and in_time and lifetime else 0
        of_head = min(now.cached, self._head)
        lost = then.prompt - now.cached
        if not now.cached or lost > max((then.prompt - self._head) / 2, LARGEST_ROUNDING):
            return of_head
        return max(last.prompt - lost, of_head)

    def _scaled(self, estimate: int) -> int:
        return round(estimate * self._density)


def _like(recorded: Usage, prompt: int, cached: int) -> Usage:
    """A usage for this prompt, whose other categories follow the recorded one."""
    servers_steps = recorded.input - recorded.prompt
    fresh = prompt + servers_steps - cached
    written = max(fresh - recorded.plain, 0) if recorded.written else 0
    share = written / (recorded.written or 1)
    return Usage(
        input=prompt + servers_steps,
        cached=cached,
        output=recorded.output,
        written=written,
        written_long=round(recorded.written_long * share),
        written_short=int(recorded.written_short * share),
        last_prompt=prompt,
        service=recorded.service,
    )


def _own_head(cue: Cue) -> int:
    envelope = cue.body.envelope
    return _tokens(envelope.system) + envelope.tool_tokens


def _offer(cue: Cue, outgoing: Outgoing) -> int:
    """The estimate of foldline's own tools and guidance."""
    return outgoing.estimate - _tokens(outgoing.messages) - _own_head(cue)


def _tokens(messages: Sequence[Message]) -> int:
    return sum(message.tokens for message in messages)


def _common_start(now: Sequence[Message], then: Sequence[Message]) -> Sequence[Message]:
    for at, (message, earlier) in enumerate(zip(now, then, strict=False)):
        if message.raw != earlier.raw:
            return now[:at]
    return now[: len(then)]
