"""Putting right what an upstream refused, so that the request can be sent again."""

from foldline.engines.core.records import Plan
from foldline.engines.core.turn import Gauge
from foldline.engines.core.view import UNSIGNED
from foldline.engines.reduction.truncation import shed_images
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.wire.diagnosis import Diagnosis, diagnose
from foldline.proxy.wire.protocol import Additions, Failure

MAX_RECOVERIES = 6
UNSTATED_SHARE = 0.7  # of a refused request, when the error gives no limit
STATED_SHARE = 0.95


class Recovery:
    def __init__(self, conversation: AgentRequest) -> None:
        self._conversation = conversation
        self._count = 0
        self._withdrawn: Plan | None = None
        self._taught: tuple[int | None, int | None] | None = None  # the limit before and after

    async def mend(self, failure: Failure, sent: Additions) -> bool:
        """Whether something was changed that may help."""
        mended = await self._mend(failure, sent)
        if not mended:
            self._take_back_guess()
        return mended

    async def _mend(self, failure: Failure, sent: Additions) -> bool:
        conversation, refusal = self._conversation, diagnose(failure)
        model = conversation.inbound.model
        self._count += 1
        if not conversation.rewrites or self._count > MAX_RECOVERIES:
            return False
        match refusal.kind:
            case "overflow":
                return await self._reduce(refusal)
            case "bytes":
                return await conversation.commit(self._shed)
            case "filter":
                return await conversation.commit(self._withdraw)
            case "usage" if sent.usage:
                model.refuses_usage = True
                return True
            case "binding" if sent.loose_signatures:
                model.refuses_binding = True
                return True
            case "signature" if not sent.loose_signatures and self._may_loosen():
                model.binds_signatures = True
                return True
            case "signature":
                return await conversation.commit(self._unsign)
        return False

    def _may_loosen(self) -> bool:
        inbound = self._conversation.inbound
        offered = bool(inbound.body.wire.headers(Additions(loose_signatures=True)))
        return offered and self._conversation.altered and not inbound.model.refuses_binding

    async def _reduce(self, refusal: Diagnosis) -> bool:
        conversation = self._conversation
        inbound, turn = conversation.inbound, conversation.turn
        model, terms, before = inbound.model, turn.terms, turn.estimate
        if refusal.window and refusal.output >= refusal.window:
            return False  # no prompt is short enough
        if refusal.prompt:
            terms.gauge = conversation.thread.gauge = Gauge(before, refusal.prompt)
        refused = turn.tokens
        if refusal.window:
            model.learn(refusal.window)
            model.counts_output |= bool(refusal.output)
        else:
            known = self._taught[0] if self._taught else model.learned
            model.learn(int(min(refused, terms.window) * UNSTATED_SHARE))
            self._taught = (known, model.learned)
        terms.window_known = True
        terms.window = model.room(inbound.window, inbound.body.envelope.output_tokens)
        given = (message for message in turn.branch.messages if message.role in ("user", "tool"))
        if any(part.kind == "other" for message in given for part in message.parts):
            self._take_back_guess()  # a file or a recording may hold any number of tokens
        if refused <= terms.window:
            # The upstream counts more than we estimate, and has not said how much.
            terms.gauge = Gauge(before, int(terms.window / STATED_SHARE**self._count))
        turn.repeated = False
        await conversation.prepare()
        return turn.estimate < before

    def _take_back_guess(self) -> None:
        """The model's limit binds everyone's sessions, so a doubtful guess must not last."""
        model = self._conversation.inbound.model
        if self._taught and model.learned == self._taught[1]:
            model.learned = self._taught[0]
        self._taught = None

    async def _shed(self) -> bool:
        turn, reason = self._conversation.turn, "request too large"
        images = sum(part.kind == "image" for sent in turn.view.messages for part in sent.parts)
        if images > 1 and shed_images(turn, images // 3 or 1, reason):
            return True
        return self._conversation.services.suite.digest.shrink(turn, turn.tokens // 2, reason)

    async def _withdraw(self) -> bool:
        """Try without our own text, and put it back if the filter objects to something else."""
        turn, digest = self._conversation.turn, self._conversation.services.suite.digest
        plan = turn.view.plan
        if self._withdrawn:
            turn.rewrite("text restored", self._withdrawn.covers, self._withdrawn.trims)
        elif plan and plan.covers:
            self._withdrawn = plan
            return digest.shrink(turn, turn.tokens - 1, "text withdrawn", bare=True)
        return False

    async def _unsign(self) -> bool:
        turn, wire = self._conversation.turn, self._conversation.inbound.body.wire
        before = [message.raw for message in (*turn.view.messages, *turn.rounds)]
        turn.keep_state(UNSIGNED, None)
        turn.rounds = [
            kept
            for message in turn.rounds
            for kept in (
                wire.without_reasoning(message) if message.role == "assistant" else [message]
            )
        ]
        return before != [message.raw for message in (*turn.view.messages, *turn.rounds)]
