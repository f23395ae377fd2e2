"""Measuring a request once it is over: its bill and its baseline. Measuring changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foldline.engines.core.turn import Turn
from foldline.engines.economics.baseline import Direct, baseline, previous_stop
from foldline.engines.economics.prices import Usage
from foldline.engines.economics.report import Report
from foldline.proxy.request import repetition
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.outgoing import Outgoing, history_estimate
from foldline.proxy.sessions.placement import Place
from foldline.proxy.wire.protocol import Round

MAX_MODEL_NAME = 200


class Sent(NamedTuple):
    """One request to the upstream, and what came of it."""

    outgoing: Outgoing
    round: Round

    @property
    def is_billed(self) -> bool:
        return self.round.usage is not None or self.round.failure is None


@dataclass(frozen=True, slots=True)
class Meter:
    turn: Turn
    inbound: Inbound
    place: Place
    expired: bool  # the provider's cache, by the clock
    sent: Sequence[Sent]

    def report(self, status: int, rewrite: str, fault: str, bypass: str) -> Report:
        turn = self.turn
        prices = turn.terms.prices
        billed = [sent for sent in self.sent if sent.is_billed]
        usages = self._usages(billed, rewrite)
        total = sum(usages, Usage())
        last = usages[-1] if usages else Usage()
        scale = last.prompt / billed[-1].outgoing.estimate if billed else 1.0
        gauge = self.place.cache.counts.gauge
        report = Report(
            "side" if self.place.side else "turn",
            turn.now,
            self.inbound.body.envelope.model[:MAX_MODEL_NAME],
            status,
            entry=0 if self.place.side else turn.branch.tip.number,
            history_tokens=round(history_estimate(turn) * scale),
            view_tokens=last.prompt,
            input_tokens=total.input,
            cached_tokens=total.cached,
            output_tokens=total.output,
            rounds=len(billed),
            cost=prices.bill(total),
            dollars_per_million=prices.dollars_per_million,
            rewrite=rewrite,
            bypass=bypass,
            fault=fault,
            window=turn.terms.window if turn.terms.window_known else 0,
            agent=self.inbound.agent,
            parent=self.inbound.parent,
            gauge=(gauge.estimated, gauge.reported),
        )
        if not billed:
            return report
        unchanged, _ = repetition.unchanged(self.inbound, self.place)
        report.baseline = report.cost
        if any(sent.outgoing.altered for sent in billed):
            report.baseline = self._baseline(scale, unchanged, last.output)
        return report

    def _usages(self, billed: Sequence[Sent], rewrite: str) -> list[Usage]:
        """What the upstream reported of each round, or else an estimate."""
        earlier = self.place.earlier
        held = earlier.prompt if earlier and not rewrite else 0
        usages = []
        for outgoing, round in billed:
            usage = round.usage
            if usage is None:
                prompt = self.turn.terms.gauge.tokens(outgoing.estimate)
                cached = 0 if self.expired else min(held, prompt)
                usage = Usage(prompt, cached, sum(message.tokens for message in round.messages))
            usages.append(usage)
            held = usage.prompt
        return usages

    def _baseline(self, scale: float, unchanged: int | None, output: int) -> float:
        turn = self.turn
        head = turn.terms.system_tokens + turn.terms.tool_tokens
        warm = self.place.cache.cache_seen and not self.expired
        cached = head + turn.branch.tokens(0, unchanged) if warm and unchanged is not None else 0
        previous = turn.branch.tokens(0, previous_stop(turn.branch))
        sizes = (head, turn.branch.tokens(), previous, cached)
        direct = Direct(*(round(size * scale) for size in sizes))
        return baseline(direct, output, turn.terms.window, turn.terms.prices)
