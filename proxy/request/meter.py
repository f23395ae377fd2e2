"""Measuring a request once it is over: its bill and its baseline. Measuring changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foldline.engines.core.turn import ASSUMED_WINDOW, Turn
from foldline.engines.economics.baseline import Direct
from foldline.engines.economics.prices import Prices, Usage
from foldline.engines.economics.report import Report
from foldline.proxy.request import repetition
from foldline.proxy.request.client_limits import assumed_limit, client_limit
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.outgoing import Outgoing, history_estimate
from foldline.proxy.request.prompt_cache import PromptCache
from foldline.proxy.sessions.placement import Place
from foldline.proxy.wire.protocol import Round

MAX_MODEL_NAME = 200
HEAD_HIT_SHARE = 0.5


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
    cache: PromptCache
    sent: Sequence[Sent]

    def report(self, status: int, rewrite: str, fault: str, bypass: str) -> Report:
        turn = self.turn
        prices = self.inbound.model.prices_for(self.inbound.body.envelope)
        billed = [sent for sent in self.sent if sent.is_billed]
        usages = self._usages(billed, rewrite)
        total = sum(usages, Usage())
        cost = sum(map(prices.bill, usages))
        gauge = self.place.cache.counts.gauge
        report = Report(
            "side" if self.place.side else "turn",
            turn.now,
            self.inbound.body.envelope.model[:MAX_MODEL_NAME],
            status,
            entry=0 if self.place.side else turn.branch.tip.number,
            history_tokens=history_estimate(turn),
            view_tokens=total.prompt,
            input_tokens=total.input,
            cached_tokens=total.cached,
            output_tokens=total.output,
            rounds=len(billed),
            cost=cost,
            baseline=cost,
            dollars_per_million=prices.dollars_for(cost, total),
            rewrite=rewrite,
            bypass=bypass,
            fault=fault,
            window=turn.terms.window if turn.terms.window_known else 0,
            agent=self.inbound.agent,
            parent=self.inbound.parent,
            gauge=(gauge.estimated, gauge.reported),
        )
        if billed:
            first = billed[0].outgoing
            report.history_tokens = self._history_tokens(first, usages[0])
            if len(billed) > 1 or first.altered:
                direct = self._direct(usages[0], report.history_tokens, bool(rewrite))
                report.baseline = direct.cost(usages[-1].output, prices)
            elif first.additions.marks:
                report.baseline = self._unmarked(usages[0], prices)
        return report

    def _usages(self, billed: Sequence[Sent], rewrite: str) -> list[Usage]:
        """What the upstream reported of each round, or else an estimate."""
        is_warm = self.cache.lifetime and not (self.cache.expired or rewrite)
        held = self.cache.last_prompt if is_warm else 0
        usages = []
        for outgoing, round in billed:
            usage = round.usage
            if usage is None:
                prompt = self.turn.terms.gauge.tokens(outgoing.estimate)
                cached = min(held, prompt)
                output = sum(message.tokens for message in round.messages)
                usage = Usage(prompt, cached, output)
            usages.append(usage)
            held = usage.prompt if self.cache.lifetime else 0
        return usages

    def _history_tokens(self, sent: Outgoing, usage: Usage) -> int:
        """The client's own request: what the upstream counted, and what the view left out."""
        left_out = history_estimate(self.turn) - sent.estimate
        return max(usage.prompt + round(left_out * self.place.cache.counts.history_density), 1)

    def _unmarked(self, usage: Usage, prices: Prices) -> float:
        """The same call without the cache marks that the proxy set."""
        if self.cache.direct_lifetime:
            return prices.bill(usage)  # a gateway would have set them anyway
        return prices.bill(Usage(usage.input, 0, usage.output, last_prompt=usage.last_prompt))

    def _direct(self, usage: Usage, size: int, rewrote: bool) -> Direct:
        branch = self.turn.branch
        cache = self.cache
        density = self.place.cache.counts.history_density
        head = max(size - round(branch.tokens() * density), 0)
        caches = cache.direct_lifetime > 0 and (cache.has_hit or usage.cached + usage.written > 0)
        unchanged = repetition.unchanged(self.inbound, self.place)
        in_time = cache.pause <= cache.direct_lifetime or cache.was_hit(usage)

        uncached = None
        if caches and in_time and unchanged is not None:
            uncached = round(branch.tokens(unchanged) * density)
            really_new = usage.prompt - usage.cached
            if not rewrote and really_new < uncached * 1.5:
                uncached = really_new  # the same messages were new to the view
        # A system prompt stays cached through other sessions, which only the upstream can tell.
        head_was_hit = caches and usage.cached >= head * HEAD_HIT_SHARE
        return Direct(
            branch=branch,
            head=head,
            density=density,
            limit=self._client_limit(),
            head_is_cached=uncached is not None or head_was_hit,
            uncached=uncached,
            pays_for_writes=caches and usage.written > 0,
        )

    def _client_limit(self) -> int:
        inbound = self.inbound
        window = inbound.stated_window or ASSUMED_WINDOW
        output = inbound.body.envelope.output_tokens
        limit = client_limit(inbound.agent, window, output, inbound.setup)
        # A client that has been told of a larger prompt, and carried on, does not compact there.
        return max(limit or assumed_limit(window), self.place.cache.counts.largest)
