"""One request as engines see it, and the changes that they can make to its log."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from foldline.engines.core.branch import Branch
from foldline.engines.core.features import Features
from foldline.engines.core.log import Log
from foldline.engines.core.message import Message, Part
from foldline.engines.core.records import Block, Cover, EngineState, Notice, Plan, Trim
from foldline.engines.core.view import View, Viewer
from foldline.engines.economics.prices import Prices

T = TypeVar("T")

ASSUMED_WINDOW = 200_000


class Gauge(Struct, frozen=True, gc=False):
    """Turns estimates into the upstream's tokens, by what it last reported."""

    estimated: int = 0
    reported: int = 0

    def tokens(self, estimate: int) -> int:
        if estimate >= self.estimated:
            return self.reported + estimate - self.estimated
        return estimate * self.reported // self.estimated

    def estimate(self, tokens: int) -> int:
        if tokens >= self.reported:
            return self.estimated + tokens - self.reported
        return tokens * self.estimated // max(self.reported, 1)


@dataclass(slots=True)
class Terms:
    """What the model, the provider and the client's request allow."""

    window: int = ASSUMED_WINDOW  # input tokens that fit, after room for the reply
    window_known: bool = False
    client_limit: int | None = None  # tokens at which the client compacts by itself
    prices: Prices = field(default_factory=Prices)
    cache_cold: bool = False  # the provider's cache has expired, or it has none
    gauge: Gauge = field(default_factory=Gauge)
    system_tokens: int = 0
    tool_tokens: int = 0  # the client's own schemas
    offer_tokens: int = 0  # the proxy's tools and guidance, once they are offered
    takes_tools: bool = True  # whether the proxy may add tools to this client's
    joining_keeps_head: bool = False  # adding them leaves the system prompt and tools cached
    can_look_up: bool = True  # False if this call has no tools, forbids them or forces one
    tool_names: Mapping[str, str] = field(default_factory=dict)  # ours, where the client's clash
    features: Features = field(default_factory=dict)  # what the engines that are on offer


class Picture(NamedTuple):
    """An image that a tool has retrieved."""

    ref: str
    original: Message
    part: Part


@dataclass(slots=True)
class Turn:
    log: Log
    branch: Branch
    viewer: Viewer
    terms: Terms
    now: float
    session: str = ""
    repeated: bool = False  # this history has been sent before, so its view should not change
    side: bool = False  # a title, approval or compaction request: its log is thrown away
    durable: bool = True  # False while the store is down: rewrite only to fit, and give no refs
    mixed: bool = False  # the running tool shares its round with calls that the client will answer
    rounds: list[Message] = field(default_factory=list)  # this request's, not yet in the log
    pictures: list[Picture] = field(default_factory=list)  # to follow the round's results
    memo: dict[str, object] = field(default_factory=dict)  # caches, handed from turn to turn
    scratch: dict[str, int] = field(default_factory=dict)  # counters for this request alone
    _view: tuple[tuple[int, int], Branch, View] | None = None

    @property
    def view(self) -> View:
        log = self.log
        made = self._view
        state = (log.decided, len(log.gains))  # no other record changes the view of a given branch
        if made is None or made[0] != state or made[1] is not self.branch:
            view = self.viewer.view(log, self.branch, log.plan(self.branch))
            made = self._view = (state, self.branch, view)
        return made[2]

    @property
    def head_tokens(self) -> int:
        return self.terms.system_tokens + self.terms.tool_tokens + self.terms.offer_tokens

    @property
    def estimate(self) -> int:
        """The outgoing request, in the same units as `Message.tokens`."""
        rounds = sum([sent.tokens for sent in self.rounds]) if self.rounds else 0
        return self.head_tokens + self.view.tokens + rounds

    @property
    def tokens(self) -> int:
        """The outgoing request, as the upstream will count it."""
        return self.terms.gauge.tokens(self.estimate)

    def tool_name(self, name: str) -> str:
        return self.terms.tool_names.get(name, name)

    @property
    def next_block(self) -> int:
        return len(self.log.blocks) + 1

    def add_block(
        self,
        kind: str,
        text: str,
        start: int,
        stop: int,
        *,
        topic: str = "",
        tier: int = 1,
        children: Iterable[int] = (),
    ) -> Block:
        block = Block(
            number=self.next_block,
            kind=kind,
            text=text,
            start=start,
            stop=stop,
            read=self.branch.tip.number,
            replaced_tokens=self.branch.tokens(start, stop),
            time=self.now,
            topic=topic,
            tier=tier,
            children=tuple(children),
        )
        self.log.add(block)
        return block

    def cover(self, block: Block, keep: Iterable[int] = ()) -> Cover:
        """Use a block in a plan. The messages at `keep`, and pinned ones, are still sent.

        Each brings its whole unit, so that no call is parted from its result.
        """
        span = range(block.start, block.stop)
        messages = self.branch.messages
        asked = [at for at in keep if at in span]
        pinned = [at for at in span if messages[at].pinned]
        kept: set[int] = set()
        for at in asked + pinned:
            kept.update(range(self.branch.unit_start(at), self.branch.unit_stop(at)))
        return Cover(block.start, block.stop, block.number, tuple(sorted(kept)))

    def rewrite(
        self, reason: str, covers: Iterable[Cover] | None = None, trims: Iterable[Trim] = ()
    ) -> Plan:
        """Make a plan of these covers (or those in force) and these trims beside those in force."""
        view = self.view
        if covers is None:
            covers = view.covers
        chosen = sorted(covers, key=lambda cover: cover.start)
        self._check(chosen)
        earlier = view.plan.trims if view.plan else ()
        newest = {(trim.entry, trim.key, trim.part): trim for trim in (*earlier, *trims)}
        planned = View(covers=chosen)
        shown = []
        for trim in newest.values():
            position = self.log.entries[trim.entry].position
            if not planned.cover(position):
                shown.append(trim)
        number = len(self.log.plans) + 1
        plan = Plan(number, self.branch.tip.number, tuple(chosen), tuple(shown), reason, self.now)
        self.log.add(plan)
        return plan

    def _check(self, covers: list[Cover]) -> None:
        """A stored plan outlives the engine that made it, so a bad one must never be stored."""
        reached = 0
        for cover in covers:
            if not reached <= cover.start <= cover.stop <= len(self.branch):
                raise ValueError("a plan's covers must be disjoint, and lie within the branch")
            reached = cover.stop

    def notify(self, kind: str, text: str) -> None:
        """Put a user message after the newest entry, until the next rewrite."""
        self.log.add(Notice(self.branch.tip.number, self.view.plan_number, kind, text))

    def keep_state(self, kind: str, value: object) -> None:
        """Keep an engine's state, for this branch and those that grow from it."""
        self.log.add(
            EngineState(kind, self.branch.tip.number, self.now, msgspec.json.encode(value))
        )

    def states(self, kind: str, shape: type[T]) -> Iterator[tuple[EngineState, T]]:
        """This branch's states of one kind with their values, newest first."""
        for state in reversed(self.log.states.get(kind, ())):
            if self.log.on(self.branch, state.at):
                yield state, msgspec.json.decode(state.value, type=shape)

    def latest(self, kind: str, shape: type[T]) -> T | None:
        return next((value for _, value in self.states(kind, shape)), None)
