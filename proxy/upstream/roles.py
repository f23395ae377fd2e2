"""The proxy's own model calls."""

import asyncio
from collections.abc import Callable, Sequence

import orjson
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from foldline.engines.core.message import Message
from foldline.engines.core.steps import Answer, Ask
from foldline.engines.economics.prices import Usage
from foldline.engines.economics.report import Report
from foldline.proxy.config import RoleOptions
from foldline.proxy.errors import ProxyError
from foldline.proxy.http.routes import WIRES
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.upstream.client import Headers, Upstream
from foldline.proxy.upstream.destination import Destination
from foldline.proxy.upstream.models import Model, Models
from foldline.proxy.wire.body import Splicer
from foldline.proxy.wire.diagnosis import diagnose
from foldline.proxy.wire.protocol import Additions, Failure, Reply, Round, Unreadable

GRACE_SECONDS = 0.4
MAX_ACCEPTED = 100_000


class Roles:
    def __init__(
        self, options: RoleOptions, upstream: Upstream, models: Models, clock: Callable[[], float]
    ) -> None:
        self._options = options
        self._upstream = upstream
        self._models = models
        self._clock = clock
        self._accepted: set[str] = set()
        self._running: dict[str, set[asyncio.Timeout]] = {}  # background calls by upstream

    def accept(self, owner: str) -> None:
        """The main upstream has taken this credential, so our own key may be spent for it."""
        if len(self._accepted) >= MAX_ACCEPTED:
            self._accepted.clear()
        self._accepted.add(owner)

    def give_way(self, destination: Destination, model: Model) -> asyncio.TimerHandle | None:
        """Call as the agent's request goes out, and cancel the timer at its first output.

        A local server that stays silent while a role call runs is taken to have one slot.
        """
        calls = self._running.get(destination.route.base)
        one_slot = self._options.one_slot
        if not calls or one_slot is False:
            return None
        if not one_slot and not model.is_local:
            return None
        grace = 0 if one_slot or model.one_slot else GRACE_SECONDS
        return asyncio.get_running_loop().call_later(grace, _expire, calls)

    async def ask(
        self,
        ask: Ask,
        inbound: Inbound,
        destination: Destination,
        additions: Additions,
        background: bool,
    ) -> tuple[Answer, Report]:
        options = self._options
        usable = not options.upstream or inbound.owner in self._accepted
        name = (options.model or "") if usable else ""
        if options.upstream and name:
            base = options.upstream
            url, headers, data, reply = self._elsewhere(ask, base, name)
        else:
            base = destination.route.base
            url = destination.route.url_for(name)
            headers, data, reply = _beside_agent(ask, inbound, destination, additions, name)
        headers["X-Foldline-Role"] = ask.role
        model = self._models.get(base, name, headers, inbound.owner) if name else inbound.model
        calls = self._running.setdefault(base, set()) if background else set()
        status = 200
        round = Round()
        error = ""
        timed_out = False
        try:
            async with asyncio.timeout(ask.seconds) as deadline:
                calls.add(deadline)
                round = await self._call(url, headers, data, reply)
        except TimeoutError:
            status = 504
            error = "timed out, or gave way to the agent"
            timed_out = True
        except ProxyError as refused:
            status = refused.status
            error = str(refused)
        finally:
            calls.discard(deadline)
        if round.failure:
            if diagnose(round.failure).kind == "order" and not additions.bridges:
                additions = replace(additions, bridges=True)
                return await self.ask(ask, inbound, destination, additions, background)
            status = round.failure.status
            error = f"the call failed with status {status}"
        report = self._report(ask, inbound, model, status, round)
        if error and not timed_out:
            report.fault = f"The {ask.role} did not answer: {error}"
        text = "\n".join(filter(None, (message.prose for message in round.messages)))
        arguments = tuple(call.text for call in round.calls)
        return Answer(text, arguments, round.truncated, error, report.cost), report

    def _elsewhere(self, ask: Ask, base: str, model: str) -> tuple[URL, Headers, bytes, Reply]:
        """Another upstream is spoken to in Chat Completions, and gets the prefix as plain text."""
        wire = WIRES["chat"]
        root, _, query = base.partition("?")
        envelope = wire.envelope({"model": orjson.dumps(model)}, [])
        history = "".join(f"[{message.role}]\n{message.text}\n\n" for message in ask.prefix)
        data = Splicer(wire).splice(envelope, Additions(), [wire.user(history + ask.instruction)])
        headers = CIMultiDict({"Content-Type": "application/json"})
        if self._options.key_env:
            headers["Authorization"] = f"Bearer {self._options.key()}"
        url = URL(root + wire.endpoint).with_query(query)
        return url, headers, data, wire.reply(envelope, frozenset())

    async def _call(self, url: URL, headers: Headers, data: bytes, reply: Reply) -> Round:
        async def discard(_: bytes) -> None:
            pass

        async with self._upstream.request("POST", url, headers, data) as response:
            if response.status >= 300:
                return Round(failure=Failure(response.status, await self._upstream.read(response)))
            if reply.is_stream(response.headers.get("Content-Type", "")):
                await self._upstream.stream(response, reply, discard)
            else:
                try:
                    reply.load(await self._upstream.read(response))
                except Unreadable as error:
                    raise ProxyError(502, "role", f"the reply cannot be read: {error}") from None
        return reply.end_round()

    def _report(
        self, ask: Ask, inbound: Inbound, model: Model, status: int, round: Round
    ) -> Report:
        # A call that was cut off has still been read, and is billed by most providers.
        read = sum(message.tokens for message in ask.prefix) if status in (200, 504) else 0
        written = sum(message.tokens for message in round.messages)
        asked = inbound.body.wire.user(ask.instruction).tokens if status in (200, 504) else 0
        usage = round.usage or Usage(read + asked, read, written)
        prices = model.prices_for(inbound.body.envelope)
        cost = prices.bill(usage)
        # Costs are kept in plain tokens of the agent's model, so that they can be added up.
        dollars = prices.dollars_for(cost, usage)
        agents_dollars = inbound.model.prices.dollars_per_million
        if dollars is not None and agents_dollars:
            cost *= dollars / agents_dollars
        return Report(
            "role",
            self._clock(),
            model.name[:200],
            status,
            role=ask.role,
            view_tokens=usage.input,
            input_tokens=usage.input,
            cached_tokens=usage.cached,
            output_tokens=usage.output,
            cost=cost,
            dollars_per_million=agents_dollars or dollars,
        )


def _beside_agent(
    ask: Ask, inbound: Inbound, destination: Destination, additions: Additions, model: str
) -> tuple[Headers, bytes, Reply]:
    """The agent's own request with the instruction after it, so that its cache is read."""
    wire = inbound.body.wire
    envelope = inbound.body.envelope
    # A subscription login is accepted only with its client's own system prompt.
    if not (ask.prefix or destination.is_subscription):
        additions = Additions(bare=True, usage=additions.usage)
    additions = replace(additions, role=True, last_round=False, model=model)
    prefix: Sequence[Message] = ask.prefix
    if model:
        prefix = [kept for sent in prefix for kept in _unsigned(inbound, sent)]
    data = Splicer(wire).splice(envelope, additions, [*prefix, wire.user(ask.instruction).owned()])
    headers = destination.headers_for(wire, additions).copy()
    headers.popall("Idempotency-Key", None)
    return headers, data, wire.reply(envelope, frozenset())


def _unsigned(inbound: Inbound, message: Message) -> Sequence[Message]:
    # Signed reasoning is bound to its model. Chat servers that check want theirs passed back.
    wire = inbound.body.wire
    signed = message.role == "assistant" and wire is not WIRES["chat"]
    return wire.without_reasoning(message) if signed else [message]


def _expire(calls: set[asyncio.Timeout]) -> None:
    for deadline in calls:
        if not deadline.expired():
            deadline.reschedule(0)
