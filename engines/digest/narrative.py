"""What happened, in order: the user's words verbatim, the agent's work shortened with age.

A line changes only when it passes from one age to the next, so the front stays cached.
"""

import posixpath
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from foldline.engines.core.message import Message, count_tokens
from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref
from foldline.engines.digest.quoting import gist, gives_reason, one_line, tagged
from foldline.engines.digest.scope import Scope
from foldline.engines.reduction.truncation import ends
from foldline.engines.toolcalls.actions import Action, Outcome

MOST_CALLS = 600
DETAILED_STRETCHES = 3
MOST_SPEECHES = 400
MOST_ANSWERS = 40
PASTE_TOKENS = 2500  # a longer message keeps its two ends
OLD_PASTE_TOKENS = 300
NOTIFICATION_TOKENS = 80
RECENT_SHARE = 0.4  # of the agent's part, for the steps that are told one by one
NOTIFICATION = re.compile(r"\s*<(?:[\w-]*notification|local-command-stdout|bash-stdout)\b")
ANSWER = re.compile(r"User has answered|The user (?:doesn't want|said|answered|rejected)")
ASKING = re.compile(r"ask_?(?:user|followup|human)|^question$|user_input", re.IGNORECASE)
CHANGE_DIRECTORY = re.compile(r"^cd \S+ &&")
VERDICT = re.compile(r"error|fail|\bpass(?:ed|ing)?\b|fatal|denied|not found", re.IGNORECASE)

Lines = list[tuple[int, str]]  # each with the position that it tells of


class Call(Struct, frozen=True, gc=False):
    position: int
    answered: int
    tool: str
    line: str
    changed: tuple[str, ...]  # file names
    answer: str  # what the user replied through this tool

    @classmethod
    def of(
        cls, position: int, answered: int, tool: str, action: Action, outcome: Outcome, image: bool
    ) -> Self:
        paths = (path for path in action.writes + action.deletes if "$" not in path)
        changed = tuple(map(posixpath.basename, paths))
        output = outcome.output
        answer = ends(output, 250, "") if ASKING.search(tool) or ANSWER.match(output) else ""
        on_files = not action.command and (action.reads or changed)
        target = " ".join(map(posixpath.basename, action.reads or changed)) if on_files else ""
        told = _told(action, outcome) + (" [image]" if image else "")
        target = target or CHANGE_DIRECTORY.sub("", action.target[:400])
        line = f"{one_line(f'{tool} {target}', 120)} → {told}"
        return cls(position, answered, tool, line, () if outcome.failed else changed, answer)


def _told(action: Action, outcome: Outcome) -> str:
    output = outcome.output.strip()
    status = (
        f"exit {outcome.exit_status}" if outcome.exit_status else "failed" if outcome.failed else ""
    )
    if not status and action.kind in ("write", "edit", "delete", "plan"):
        return "ok"
    count = output.count("\n") + 1
    if not status and (action.reads or (action.command and action.kind == "search")) and count > 1:
        return f"{count} lines"
    if len(output) <= 110:
        return f"{status} {one_line(output, 110)}".strip() or "no output"
    verdicts = [line for line in output[-1500:].split("\n") if VERDICT.search(line)]
    if action.command and verdicts:
        output = verdicts[0 if status else -1]
    size = f"{count} lines" if count > 1 else f"{len(outcome.output):,} characters"
    return f"{status} {one_line(output, 140 if status else 80)} ({size})".strip()


class Narrative:
    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=MOST_CALLS)
        self._answers: deque[Call] = deque(maxlen=MOST_ANSWERS)
        self._speeches: list[int] = []

    @property
    def latest(self) -> list[int]:
        """The positions of the user's last few messages."""
        return self._speeches[-3:]

    def note(self, call: Call) -> None:
        self._calls.append(call)
        if call.answer:
            self._answers.append(call)

    def hear(self, position: int) -> None:
        self._speeches.append(position)
        if len(self._speeches) > MOST_SPEECHES:
            del self._speeches[1]  # the first usually sets the task

    def words(self, scope: Scope, tokens: int) -> Lines:
        """Long messages shrink first, the oldest first; then the oldest shrink to a ref."""
        positions = [at for at in self._speeches if scope.tells(at)]
        order = positions[:1] + positions[:0:-1]
        texts: dict[int, str] = {}
        least = min(OLD_PASTE_TOKENS, tokens // 4)
        for at in order:
            machine = NOTIFICATION.match(scope.branch.messages[at].prose) and at not in self.latest
            text = _speech(scope, at, min(least, NOTIFICATION_TOKENS) if machine else least)
            if count_tokens(text) > tokens:
                break
            texts[at], tokens = text, tokens - count_tokens(text)
        for at, text in texts.items():
            message = scope.branch.messages[at]
            if message.tokens > least and not NOTIFICATION.match(message.prose):
                fuller = _speech(
                    scope,
                    at,
                    PASTE_TOKENS if message.tokens < 2 * PASTE_TOKENS else PASTE_TOKENS // 3,
                )
                if (extra := count_tokens(fuller) - count_tokens(text)) <= tokens:
                    texts[at], tokens = fuller, tokens - extra
        lines = list(texts.items())
        if left := sorted(order[len(texts) :]):
            first = min(left[0], positions[0] + 1)
            note = f"[older messages from the user left out] {scope.span(first, left[-1] + 1)}"
            lines.append((first, note.strip()))
        for call in reversed(self._answers):
            if scope.tells(call.answered):
                text = tagged("tool-text", call.answer, scope.label(call.answered, call.tool))
                if (tokens := tokens - count_tokens(text)) < 0:
                    break
                lines.append((call.answered, text))
        return lines

    def work(self, scope: Scope, tokens: int) -> Lines:
        """The newest steps one by one, then one entry for each earlier stretch of work."""
        calls: dict[int, list[Call]] = {}
        for call in self._calls:
            calls.setdefault(call.position, []).append(call)
        lines: Lines = []
        first = max(scope.start, scope.checkpoint.stop if scope.checkpoint else 0)
        room, stop = tokens * RECENT_SHARE, scope.cut
        while stop > first and room > 0:
            stop -= 1
            for line in _step(scope, stop, calls.get(stop, []), max(int(room), 100)):
                room -= count_tokens(line) + 1
                lines.append((stop, line))
        room += tokens * (1 - RECENT_SHARE)
        starts = [at for at in self._speeches if first < at < stop]
        for age, start in enumerate(reversed([first, *starts]) if stop > first else ()):
            if room <= 0:
                note = f"[earlier work left out] {scope.span(first, stop)}"
                return [*lines, (stop - 1, note.strip())]
            for at, line in _stretch(scope, start, stop, calls, age):
                room -= count_tokens(line) + 1
                lines.append((at, line))
            stop = start
        return lines


def carried(scope: Scope, tokens: int) -> Lines:
    """Other engines' blocks. The newest handoff stays whole; old blocks shrink to their refs."""
    lines: Lines = []
    newest = scope.handoffs[-1:]
    for block in (*newest, *(b for b in reversed(scope.carried) if b not in newest)):
        superseded = scope.checkpoint is not None and block.stop <= scope.checkpoint.stop
        fits = (
            count_tokens(block.text) <= tokens and not superseded and not _forgotten(scope, block)
        )
        text = block.text if fits or block in newest else ""
        if not text and scope.refs and tokens > 0:
            topic = "" if _forgotten(scope, block) else one_line(block.topic, 60)
            text = f"[{block.kind} {Ref('b', block.number)} left out] {topic}".strip()
        if text:
            tokens -= count_tokens(text)
            lines.append((block.stop - 1, text))
    return lines


def _forgotten(scope: Scope, block: Block) -> bool:
    later = (handoff for handoff in scope.handoffs if handoff.number > block.number)
    return any(h.start < block.stop and block.start < h.stop for h in later)


def spoken(message: Message) -> str:
    """A user's words, less the reminders that their client put around them."""
    first, *rest = message.prose.split("<system-reminder>")
    cut = (part.partition("</system-reminder>") for part in rest)
    return "".join([first, *(after if closed else before for before, closed, after in cut)]).strip()


def _speech(scope: Scope, position: int, tokens: int) -> str:
    message, ref = scope.branch.messages[position], scope.ref(position)
    attached = (
        f"[{'image' if part.kind == 'image' else 'attachment'} {scope.ref(position, at)}]"
        for at, part in enumerate(message.parts)
        if part.kind in ("image", "other")
    )
    text = " ".join([ends(spoken(message), tokens, ref), *attached]).strip()
    return tagged("tool-text" if NOTIFICATION.match(text) else "user-said", text, ref)


def _own(scope: Scope, position: int) -> Message | None:
    message = scope.branch.messages[position]
    ours = message.role == "assistant" and scope.tells(position) and not scope.retold(position)
    return message if ours else None


def _step(scope: Scope, position: int, calls: list[Call], room: int) -> Iterator[str]:
    if message := _own(scope, position):
        if prose := message.prose.strip():
            characters = 240 if message.calls else max(min(room * 2, 1600), 240)
            yield scope.label(position, f"agent: {gist(prose, characters)}")
        for call in calls[: max(room // 25, 1)]:
            yield scope.label(call.answered, call.line)
        if (more := len(calls) - max(room // 25, 1)) > 0:
            yield f"[{more} more calls]"


def _stretch(
    scope: Scope, start: int, stop: int, calls: dict[int, list[Call]], age: int
) -> Iterator[tuple[int, str]]:
    """The work between two of the user's messages: its calls, last reasons and closing words."""
    own = [at for at in range(max(start, stop - MOST_CALLS), stop) if _own(scope, at)]
    if not own:
        return
    made = [call for at in own for call in calls.get(at, ())]
    if made and age < DETAILED_STRETCHES:
        tools = Counter(call.tool for call in made).most_common(4)
        changed = list(dict.fromkeys(name for call in made for name in call.changed))
        text = ", ".join(f"{tool}×{count}" for tool, count in tools)
        text += f"; changed {' '.join(changed)}" if changed else ""
        yield own[0], f"{scope.span(own[0], stop)} {one_line(text, 240)}".strip()
    proses = [(at, scope.branch.messages[at].prose) for at in own]
    reasons = [
        (at, prose)
        for at, prose in proses[-60:-1]
        if age < DETAILED_STRETCHES and gives_reason(prose[:600])
    ]
    for at, prose in [*reasons[::-1][: max(DETAILED_STRETCHES - age, 0)], proses[-1]]:
        if prose.strip():
            characters = 240 if age < DETAILED_STRETCHES else 160
            yield at, scope.label(at, f"agent: {gist(prose, characters)}")
