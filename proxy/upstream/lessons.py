"""What callers' traffic has shown about a model, and on what evidence.

- A lesson belongs to the session or the credential that showed it, and changes nobody else's
  requests.
- It starts as a supposition of one request, and is kept only if the upstream then accepts that
  request.
- It lapses, so that what was refused is tried again.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

Scope = Literal["session", "credential"]
Topic = Literal[
    "window",  # a limit that the upstream named, or at which it cuts prompts without a word
    "likely window",  # inferred from a refusal that named no limit
    "output counts against the window",
    "refuses to report usage",
    "binds reasoning to its prompt",
    "refuses to unbind reasoning",
    "refuses the client's reasoning",  # which it signed for a view, not for the client's history
    "refuses tools inside the conversation",
    "refuses cache marks",
    "refuses a user message after a tool's",
    "cache lifetime",  # in seconds
    "needs a plainer view",
]

# Limits change with an account's tier and a server's flags.
LIFETIMES: dict[Scope, float] = {"session": 3600, "credential": 86_400}
MAX_HOLDERS = 10_000


class Lesson(Struct, frozen=True):
    """Holds no conversation text and no credential."""

    topic: Topic
    value: int  # tokens for a window, seconds for a lifetime, otherwise 1 or a form's number
    evidence: str
    scope: Scope
    holder: str  # the session's id, or the credential's salted hash
    upstream: str
    model: str
    learned: float
    lapses: float


class Lessons:
    """All that this process has learned."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._held: OrderedDict[tuple[str, str, str], dict[Topic, Lesson]] = OrderedDict()

    def held_by(self, holder: str, upstream: str, model: str) -> dict[Topic, Lesson]:
        held = self._held.get((holder, upstream, model))
        if not held:
            return {}
        now = self.clock()
        return {topic: lesson for topic, lesson in held.items() if lesson.lapses > now}

    def in_force(self) -> list[Lesson]:
        return [lesson for key in self._held for lesson in self.held_by(*key).values()]

    def keep(self, lesson: Lesson) -> None:
        key = (lesson.holder, lesson.upstream, lesson.model)
        self._held.setdefault(key, {})[lesson.topic] = lesson
        self._held.move_to_end(key)
        if len(self._held) > MAX_HOLDERS:
            self._held.popitem(last=False)

    def forget(self, lesson: Lesson) -> None:
        held = self._held.get((lesson.holder, lesson.upstream, lesson.model), {})
        held.pop(lesson.topic, None)


class Learned:
    """The lessons that bear on one request, with its own suppositions on top."""

    def __init__(
        self, lessons: Lessons, owner: str, session: str, upstream: str, model: str
    ) -> None:
        self._lessons = lessons
        self._holders: dict[Scope, str] = {"credential": owner, "session": session}
        self._upstream = upstream
        self._model = model
        self._kept = lessons.held_by(owner, upstream, model)
        self._kept |= lessons.held_by(session, upstream, model)
        self._supposed: dict[Topic, Lesson] = {}

    def value(self, topic: Topic) -> int:
        """0 if nothing is known."""
        lesson = self._supposed.get(topic) or self._kept.get(topic)
        return lesson.value if lesson else 0

    def supposed(self, topic: Topic) -> Lesson | None:
        return self._supposed.get(topic)

    def suppose(self, topic: Topic, scope: Scope, evidence: str, value: int = 1) -> None:
        now = self._lessons.clock()
        self._supposed[topic] = Lesson(
            topic=topic,
            value=value,
            evidence=evidence,
            scope=scope,
            holder=self._holders[scope],
            upstream=self._upstream,
            model=self._model,
            learned=now,
            lapses=now + LIFETIMES[scope],
        )

    def withdraw(self, *topics: Topic) -> None:
        for topic in topics:
            self._supposed.pop(topic, None)

    def withdraw_all(self) -> None:
        self._supposed = {}

    def confirm(self) -> None:
        """The upstream has accepted a request that was made on the suppositions."""
        for lesson in self._supposed.values():
            self._lessons.keep(lesson)
        self._kept |= self._supposed
        self._supposed = {}

    def refute(self, topic: Topic) -> None:
        if lesson := self._kept.pop(topic, None):
            self._lessons.forget(lesson)
