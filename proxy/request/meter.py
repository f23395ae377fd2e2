"""Measuring a request: its bill, its baseline, and what its usage says of the model."""

import re
from dataclasses import dataclass, field
from functools import partial

from foldline.engines.core.message import count_tokens
from foldline.engines.core.turn import Gauge
from foldline.engines.economics.baseline import Direct, baseline, miss_cause, previous_stop
from foldline.engines.economics.prices import Usage
from foldline.engines.economics.report import Report
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.services import off_loop
from foldline.proxy.upstream import tokenizer
from foldline.proxy.wire.protocol import Round

PLAUSIBLE_PROMPT = 500  # servers that count nothing report tiny constants
LOST_TOKENS = 1500
CUT_DENSITY = 0.3
FALLEN_SHARE = 0.6
RECOUNT_FROM = 0.3  # of the window; further from it, a rough estimate does no harm
DRIFT = 0.15
PADDING = re.compile(r"[ \t\r\n=_*#.─-]{8,}")


@dataclass(slots=True)
class Meter:
    conversation: AgentRequest
    total: Usage = field(default_factory=Usage)
    first: Usage | None = None
    last: Usage = field(default_factory=Usage)
    estimate: int = 0  # of the last round's prompt
    rounds: int = 0
    altered: bool = False
    reported: bool = False

    def count(self, round: Round, altered: bool) -> None:
        conversation = self.conversation
        turn, earlier = conversation.turn, conversation.earlier
        self.estimate = turn.estimate if conversation.rewrites else self._history()
        self.reported = round.usage is not None
        if round.usage is None:
            prompt = turn.terms.gauge.tokens(self.estimate)
            held = self.last.input or (
                earlier.prompt if earlier and not conversation.rewrite else 0
            )
            output = sum(message.tokens for message in round.messages)
            self.last = Usage(prompt, 0 if conversation.expired else min(held, prompt), output)
        else:
            self.last = round.usage
        self.first = self.first or self.last
        self.total += self.last
        self.rounds += 1
        self.altered |= altered

    def report(self, status: int) -> Report:
        conversation = self.conversation
        turn, inbound, thread = conversation.turn, conversation.inbound, conversation.thread
        prices, envelope = turn.terms.prices, inbound.body.envelope
        scale = self.last.input / self.estimate if self.estimate else 1.0
        report = Report(
            "side" if turn.side else "turn",
            turn.now,
            envelope.model[:200],
            status,
            entry=0 if turn.side else turn.branch.tip.number,
            history_tokens=round(self._history() * scale),
            view_tokens=self.last.input,
            input_tokens=self.total.input,
            cached_tokens=self.total.cached,
            output_tokens=self.total.output,
            rounds=self.rounds,
            cost=prices.bill(self.total),
            dollars_per_million=prices.dollars_per_million,
            rewrite=conversation.rewrite,
            bypass=envelope.bypass or ("" if conversation.rewrites else "no engine is on"),
        )
        if self.first:
            thread.cache_seen |= self.total.cached > 0
            unchanged, change = self._unchanged()
            report.baseline = self._baseline(scale, unchanged) if self.altered else report.cost
            if self.reported and thread.cache_seen and not turn.side and not envelope.bypass:
                report.miss = miss_cause(
                    self.first,
                    thread.prompt,
                    rewrote=bool(conversation.rewrite),
                    change=change,
                    expired=conversation.expired,
                )
            thread.prompt = self.last.input
            if self.reported and not envelope.bypass:
                self._calibrate()
            elif tokenizer.available() and self._drifted():
                conversation.services.spawn(self._recount())
        report.fault = conversation.fault
        report.gauge = (thread.gauge.estimated, thread.gauge.reported)
        return report

    def _history(self) -> int:
        turn = self.conversation.turn
        return turn.terms.system_tokens + turn.terms.tool_tokens + turn.branch.tokens()

    def _unchanged(self) -> tuple[int | None, str]:
        """How many messages the previous request began with (None: not even the head), and why."""
        conversation = self.conversation
        branch, earlier, body = (
            conversation.turn.branch,
            conversation.earlier,
            conversation.inbound.body,
        )
        if earlier is None:
            return previous_stop(branch) or None, ""
        now, then = body.envelope, earlier.body.envelope
        if now is not then:
            for what, changed in (
                ("the model", now.model != then.model),
                ("its tools", now.fields.get("tools") != then.fields.get("tools")),
                ("its system prompt", [m.key for m in now.system] != [m.key for m in then.system]),
            ):
                if changed:
                    return None, what
        same = body.same if conversation.inbound.previous is earlier else 0
        before, stop = earlier.branch.messages, min(len(earlier.branch), len(branch))
        while same < stop and before[same].key == branch.messages[same].key:
            same += 1
        return same, f"message {branch.ref(min(same, len(branch) - 1))}" if same < len(
            before
        ) else ""

    def _baseline(self, scale: float, unchanged: int | None) -> float:
        conversation = self.conversation
        turn = conversation.turn
        head = turn.terms.system_tokens + turn.terms.tool_tokens
        warm = conversation.thread.cache_seen and not conversation.expired
        cached = head + turn.branch.tokens(0, unchanged) if warm and unchanged is not None else 0
        sizes = (
            head,
            turn.branch.tokens(),
            turn.branch.tokens(0, previous_stop(turn.branch)),
            cached,
        )
        direct = Direct(*(round(size * scale) for size in sizes))
        return baseline(direct, self.last.output, turn.terms.window, turn.terms.prices)

    def _drifted(self) -> bool:
        conversation = self.conversation
        last = conversation.thread.gauge.estimated
        matters = self.estimate > conversation.turn.terms.window * RECOUNT_FROM
        return conversation.rewrites and matters and abs(self.estimate - last) > last * DRIFT

    async def _recount(self) -> None:
        turn, thread = self.conversation.turn, self.conversation.thread
        view, head = turn.view, turn.head_tokens
        counted = await off_loop(partial(tokenizer.count, view.messages))
        gauge = Gauge(head + view.tokens, head + counted)
        for later in self.conversation.session.threads:
            if later.viewer is thread.viewer:
                later.gauge = gauge

    def _calibrate(self) -> None:
        """Trust the upstream's count, unless it shows that the prompt was silently cut."""
        conversation = self.conversation
        thread, model, reported = conversation.thread, conversation.inbound.model, self.last.input
        gauge, density = thread.gauge, reported / self.estimate
        invented = model.invents(self.estimate, reported)
        if invented and model.learned == reported:
            model.learned = None
        if (invented and reported == gauge.reported) or self._only_new(reported):
            return
        grown = self.estimate - gauge.estimated
        stalled = grown > 0 and reported - gauge.reported < grown * 0.1
        sparse = (
            density < (thread.density * FALLEN_SHARE if stalled else 0) or density < CUT_DENSITY
        )
        if sparse and not invented and reported >= PLAUSIBLE_PROMPT and self._lost(reported):
            model.learn(max(reported, gauge.reported))
            cause = f"the upstream read only {reported:,} of about {self.estimate:,} tokens"
            conversation.note_fault("truncation", cause)
        elif density >= CUT_DENSITY:
            thread.gauge, thread.density = (
                Gauge(self.estimate, reported),
                max(thread.density, density),
            )
            if model.learned and reported > model.learned:
                model.learned = None

    def _only_new(self, reported: int) -> bool:
        """Some servers leave out of their count what they read from cache."""
        branch = self.conversation.turn.branch
        new = branch.tokens(previous_stop(branch))
        return new / 2 < reported < min(new * 1.5, self.estimate * FALLEN_SHARE) and (
            new < self.estimate * FALLEN_SHARE
        )

    def _lost(self, reported: int) -> bool:
        """Providers may drop old reasoning, and count images and padding their own way."""
        conversation = self.conversation
        turn, thread = conversation.turn, conversation.thread
        sent = turn.view.messages if conversation.rewrites else turn.branch.messages
        unsure = sum(
            part.tokens
            if part.kind in ("reasoning", "image", "other")
            else count_tokens("".join(PADDING.findall(part.text)))
            for message in sent
            for part in message.parts
        )
        text = self.estimate - unsure
        expected = text * max(min(thread.density, 1) * FALLEN_SHARE, CUT_DENSITY)
        return reported < expected and text - reported > LOST_TOKENS
