"""What the Tracker and the Compiler are sent.

A role call repeats the view, which is read from cache, and adds an instruction, which is paid in
full. If the window has no room behind the view, the instruction goes alone and quotes more.
Whatever is left out for lack of room is said to be.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from string import Template

import msgspec

from foldline.engines.core.log import Log
from foldline.engines.core.message import count_tokens
from foldline.engines.core.steps import Ask
from foldline.engines.core.turn import Turn
from foldline.engines.fold.carriers import (
    Candidate,
    CarrierRecord,
    EvidencePackage,
    ExecutionContext,
    Obligation,
)
from foldline.engines.fold.checkpoint import line, tokens_of, within
from foldline.engines.fold.deeds import Deed, Deeds

TRACKER = Template(files(__package__).joinpath("tracker.txt").read_text("utf-8"))
COMPILER = Template(files(__package__).joinpath("compiler.txt").read_text("utf-8"))

# These parts of an instruction are left out when there is nothing of their kind to speak of.
CANDIDATE_PARTS = {"on_candidates": " Those listed below keep their ids."}
CARRIER_PARTS = {
    "on_carriers": " Notes already written are called carriers; if a candidate revises one, give"
    " its id as target_carrier_id.",
    "carrier_key": ',"target_carrier_id":null',
}
TRACKED_OBLIGATION_PARTS = {
    "on_obligations": " In resolved_obligation_ids, name an obligation only if a step shows"
    " it met.",
    "obligations_key": ',"resolved_obligation_ids":[]',
}
PRIOR_PARTS = {
    "on_priors": " To revise one of the prior_records, give its carrier_id, its version as"
    " base_version, and all of its content that still holds; mark a claim that proved wrong as"
    " retracted. Otherwise leave carrier_id and base_version null.",
    "prior_keys": '"carrier_id":null,"base_version":null,',
    "retracted_key": ',"retracted":false',
}
OBLIGATION_PARTS = {
    "on_obligations": " Those listed below keep their ids; mark those that are met as resolved.",
    "resolved_key": ',"resolved":false',
}

INDEX_TOKENS = 16_000
LATER_TOKENS = 1500  # for numbering the newest messages, which the view shows without refs
EVIDENCE_TOKENS = 8000
ALONE_TOKENS = 24_000  # for the steps of a call that goes without the view
LEAST_TOKENS = 1000  # with less room than this for steps, a call goes without the view
GAP_TOKENS = 16
STEP_TOKENS = 500
OPENING_TOKENS = 24
USER_TOKENS = 100  # the index gives the user's words more than their opening
CALLS_PER_LINE = 6
MARGIN = 1.4  # for a retry's complaint, and for text that counts as more than its estimate
IN_VIEW = " (the rest is above)"
LATER = "The newest steps, which are not being replaced and can be cited too:"

Write = Callable[[Iterable[str]], str]  # the instruction, given the lines of its steps


class Briefing:
    """Writes the role calls of one fold, from the view as it was when the fold began."""

    def __init__(self, turn: Turn, log: Log, seconds: float) -> None:
        self.deeds = Deeds()  # the fold fills this in once it has read the branch
        self._branch = turn.branch
        self._view = turn.view
        self._log = log
        self._seconds = seconds
        self._window = turn.terms.window
        self._room = self._window - turn.tokens
        self._hidden: set[int] = set()
        for cover in self._view.covers:
            self._hidden.update(set(range(cover.start, cover.stop)).difference(cover.kept))

    def tracker(
        self,
        positions: Sequence[int],
        carriers: Sequence[CarrierRecord],
        candidates: Sequence[Candidate],
        owed: Sequence[Obligation],
        limit: int,
    ) -> Ask:
        known = [{"id": c.carrier_id, "summary": line(c.summary, 20)} for c in carriers]
        fields = {
            "state": _sections(carriers=known, candidates=candidates, obligations=owed),
            "next_id": _next_id("C", (candidate.candidate_id for candidate in candidates)),
            "last": self._step(positions[-1]),
            "limit": limit,
            **_if_any(candidates, CANDIDATE_PARTS),
            **_if_any(carriers, CARRIER_PARTS),
            **_if_any(owed, TRACKED_OBLIGATION_PARTS),
        }

        def write(steps: Iterable[str]) -> str:
            return TRACKER.substitute(fields, steps="\n".join(steps))

        lines = {at: text for at in positions if (text := self._index_line(at))}
        ranked = sorted(lines, key=lambda at: (self._rank(at), -at))
        room = self._room_behind_view(write)
        if room >= min(LEAST_TOKENS, tokens_of(lines.values())):
            listed = _fitting(lines, ranked, min(room, INDEX_TOKENS))
            instruction = write(self._with_gaps(lines, listed))
            return Ask("tracker", instruction, self._view.messages, self._seconds)
        earlier, room = self._alone(write)
        listed = _fitting(lines, ranked, room)
        room -= tokens_of(self._with_gaps(lines, listed))
        listed |= self._quoted([at for at in ranked if at in listed], room)
        return Ask("tracker", write([*earlier, *self._with_gaps(lines, listed)]), (), self._seconds)

    def compiler(
        self, stop: int, package: EvidencePackage, context: ExecutionContext, tokens: int
    ) -> Ask:
        fields = {
            "package": _sections(
                candidates=package.candidates,
                prior_records=package.prior_records,
                check_results=package.check_results,
                execution_context=[context] if context != ExecutionContext() else [],
            ),
            "next_id": _next_id("O", (owed.obligation_id for owed in context.obligations)),
            "last": self._step(stop - 1),
            "words": tokens // 4,
            **_if_any(package.prior_records, PRIOR_PARTS),
            **_if_any(context.obligations, OBLIGATION_PARTS),
        }

        def write(steps: Iterable[str]) -> str:
            return COMPILER.substitute(fields, steps="\n".join(steps))

        cited = [self._log.entries[step].position for step in package.evidence]
        steps = {}
        for candidate in package.candidates:
            for step in candidate.supporting_steps:
                at = self._log.entries[step].position
                steps[at] = self._index_line(at) or self._label(at)
        evidence = sorted({at for position in cited for at in self._with_its_call(position)})
        hidden = [at for at in evidence if at in self._hidden]
        room = self._room_behind_view(write) - tokens_of(steps.values())
        if room >= (LEAST_TOKENS if hidden else 0):
            later = self._later(stop, room)
            room -= tokens_of(later)
            # Long calls and results that the view shows are not paid for again.
            short = [at for at in evidence if self._is_short_or_said(at) and room >= LEAST_TOKENS]
            quoted = self._shared(sorted({*hidden, *short}), min(room, EVIDENCE_TOKENS))
            steps |= {at: steps[at] + IN_VIEW for at in cited} | quoted
            instruction = write([*(steps[at] for at in sorted(steps)), *later])
            return Ask("compiler", instruction, self._view.messages, self._seconds)
        earlier, room = self._alone(write)
        room -= tokens_of(steps.values())
        later = self._later(stop, room)
        steps |= self._shared(evidence, room - tokens_of(later))
        instruction = write([*earlier, *(steps[at] for at in sorted(steps)), *later])
        return Ask("compiler", instruction, (), self._seconds)

    def _is_short_or_said(self, position: int) -> bool:
        message = self._branch.messages[position]
        return message.tokens <= USER_TOKENS or not (message.calls or message.results)

    def _later(self, stop: int, room: int) -> list[str]:
        """The numbers of the newest messages, which neither the record nor the fold takes in."""
        start = max([stop, *(cover.stop for cover in self._view.covers)])
        newest_first = map(self._index_line, reversed(range(start, len(self._branch))))
        indented = (f"  {text}" for text in newest_first if text)
        lines = within(indented, min(room // 4, LATER_TOKENS) - GAP_TOKENS)
        return [LATER, *reversed(lines)] if lines else []

    def _room_behind_view(self, write: Write) -> int:
        return int(self._room / MARGIN) - count_tokens(write([]))

    def _alone(self, write: Write) -> tuple[list[str], int]:
        """What stands in for the view in a call without it, and the tokens left for steps."""
        room = min(int(self._window * 0.9 / MARGIN) - count_tokens(write([])), ALONE_TOKENS)
        texts = [self._log.blocks[cover.block].text for cover in self._view.covers]
        shown = zip(self._view.positions, self._view.messages, strict=True)
        asked = [sent.prose for _, sent in shown if sent.role == "user" and not sent.own]
        texts += dict.fromkeys(asked[:1] + asked[-1:])
        share = max(room, 0) // 3 // max(len(texts), 1)
        earlier = [f"[context] {line(text, share)}" for text in texts]
        return earlier, room - tokens_of(earlier)

    def _rank(self, position: int) -> int:
        """What was said is listed first, then what was done or failed, then what was looked at."""
        deeds = self.deeds.at.get(position)
        if not deeds:
            return 2 if self._branch.messages[position].calls else 0
        if any(deed.said for deed in deeds):
            return 0
        return 3 if all(d.action.only_looks and not d.outcome.failed for d in deeds) else 1

    def _index_line(self, position: int) -> str:
        """A call is listed with its result, so a message that only calls has no line."""
        deeds = self.deeds.at.get(position, [])
        told = [_deed_line(deed) for deed in deeds[:CALLS_PER_LINE]]
        if len(deeds) > CALLS_PER_LINE:
            told.append(f"and {len(deeds) - CALLS_PER_LINE} more calls")
        message = self._branch.messages[position]
        tokens = USER_TOKENS if message.role == "user" else OPENING_TOKENS
        text = "; ".join(told) or line(message.prose if message.calls else message.text, tokens)
        return f"{self._label(position)} {text}" if text else ""

    def _with_gaps(self, lines: dict[int, str], listed: dict[int, str]) -> Iterator[str]:
        for is_listed, run in groupby(lines, listed.__contains__):
            positions = list(run)
            if is_listed:
                yield from (listed[at] for at in positions)
            else:
                span = f"{self._step(positions[0])}–{self._step(positions[-1])}"
                yield f"[steps {span}] no room to list; they can be cited"

    def _with_its_call(self, position: int) -> list[int]:
        """A result needs its call, and a call its results."""
        branch = self._branch
        unit = range(branch.unit_start(position), branch.unit_stop(position))
        if branch.messages[position].calls:
            return [at for at in unit if at >= position]
        return [at for at in unit if at == position or branch.messages[at].calls]

    def _shared(self, positions: list[int], tokens: int) -> dict[int, str]:
        """Quote all of these steps. Short ones leave their share of the room to long ones."""
        quoted = {}
        by_size = sorted(positions, key=lambda at: self._branch.messages[at].tokens)
        for left, position in zip(range(len(by_size), 0, -1), by_size, strict=True):
            quoted[position] = self._quote(position, max(tokens, 0) // left)
            tokens -= tokens_of([quoted[position]])
        return quoted

    def _quoted(self, positions: list[int], tokens: int) -> dict[int, str]:
        """Quote as many of these steps as fit, in this order."""
        texts = within((self._quote(at, STEP_TOKENS) for at in positions), tokens)
        return dict(zip(positions, texts, strict=False))

    def _quote(self, position: int, tokens: int) -> str:
        text = self._branch.messages[position].text
        # Indented, so that no line of a result can pass for a step of its own.
        text = "\n  ".join(filter(str.strip, text.splitlines()))
        size = count_tokens(text)
        if size > tokens:
            half = len(text) * tokens // size // 2
            text = f"{text[:half]} […cut…] {text[len(text) - half :]}"
        return f"{self._label(position)} {text}"

    def _step(self, position: int) -> int:
        return self._branch.entries[position].number

    def _label(self, position: int) -> str:
        return f"[step {self._step(position)}] {self._branch.entries[position].role}:"


def _fitting(lines: dict[int, str], ranked: list[int], tokens: int) -> dict[int, str]:
    """All of the lines, or else the first in rank, with room for a notice of a gap after each."""
    if tokens_of(lines.values()) <= tokens:
        return dict(lines)
    listed = {}
    for position in ranked:
        tokens -= tokens_of([lines[position]]) + GAP_TOKENS
        if tokens < GAP_TOKENS:
            break
        listed[position] = lines[position]
    return listed


def _deed_line(deed: Deed) -> str:
    action = deed.action
    outcome = deed.outcome
    status = "" if outcome.status == "ok" else f"{outcome.status}: "
    told = outcome.line or outcome.output.strip() or (deed.said[-1].text if deed.said else "")
    return f"{line(action.tool, 10)} {_shortened(action.target)} → {status}{line(told, 16)}"


def _shortened(target: str) -> str:
    """A path is told by its end, and a command by its start."""
    names = target.split("/")
    if " " not in target and len(names) > 3:
        target = "/".join(["…", *names[-2:]])
    return line(target, 20)


def _if_any(items: Sequence[object], parts: dict[str, str]) -> dict[str, str]:
    return parts if items else dict.fromkeys(parts, "")


def _sections(**lists: Sequence[object]) -> str:
    encode = msgspec.json.encode
    return "".join(f"{name}: {encode(items).decode()}\n" for name, items in lists.items() if items)


def _next_id(letter: str, ids: Iterable[str]) -> str:
    numbers = (int(found[0]) for text in ids if (found := re.search(r"\d{1,6}", text)))
    return f"{letter}{max(numbers, default=0) + 1}"
