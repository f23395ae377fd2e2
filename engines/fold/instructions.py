"""What the Tracker and Compiler are sent. The view is read from cache; the rest is paid in full."""

import re
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from string import Template

import msgspec

from foldline.engines.core.log import Log
from foldline.engines.core.message import count_tokens
from foldline.engines.core.steps import Ask, RoleName
from foldline.engines.core.turn import Turn
from foldline.engines.fold.carriers import (
    Candidate,
    CarrierRecord,
    EvidencePackage,
    ExecutionContext,
    Obligation,
)
from foldline.engines.fold.checkpoint import line, within
from foldline.engines.fold.deeds import Deeds
from foldline.engines.toolcalls.actions import outcome_of

TRACKER, COMPILER = (
    Template(files(__package__).joinpath(f"{role}.txt").read_text("utf-8"))
    for role in ("tracker", "compiler")
)
INDEX_TOKENS, HIDDEN_TOKENS, EVIDENCE_TOKENS = 700, 400, 3000
WHOLE_TOKENS = 24_000
STEP_CHARACTERS = 2000
CALLS_PER_LINE = 4
MARGIN = 1.4  # for a retry's complaint, and for text that counts as more than its estimate


class Briefing:
    """Writes the role calls of one fold, from the view as it was when the fold began."""

    def __init__(self, turn: Turn, log: Log, deeds: Deeds, seconds: float) -> None:
        self._branch, self._deeds, self._seconds = turn.branch, deeds, seconds
        self._log, self._view = log, turn.view
        self._window = turn.terms.window
        self._room = self._window - turn.tokens
        self._shown = set(range(len(turn.branch))).difference(
            *(set(range(c.start, c.stop)).difference(c.kept) for c in self._view.covers)
        )

    def tracker(
        self,
        positions: Sequence[int],
        carriers: Sequence[CarrierRecord],
        candidates: Sequence[Candidate],
        owed: Sequence[Obligation],
        limit: int,
    ) -> Ask:
        known = [(c.carrier_id, c.version, line(c.summary, 20)) for c in carriers]
        state = _sections(carriers=known, candidates=candidates, obligations=owed)
        next_id = _next_id("C", (candidate.candidate_id for candidate in candidates))

        def write(steps: Iterable[str]) -> str:
            listed = "\n".join(steps)
            return TRACKER.substitute(state=state, steps=listed, limit=limit, next_id=next_id)

        notable = sorted(positions, key=lambda at: (not self._notable(at), -at))
        shown = (at for at in notable if at in self._shown and self._indexed(at))
        hidden = (at for at in notable if at not in self._shown and self._notable(at))
        steps = self._listed(shown, INDEX_TOKENS, self._index_line) | self._listed(
            hidden, HIDDEN_TOKENS, lambda at: self._index_line(at, words=30)
        )
        return self._ask("tracker", write, steps, positions[::-1])

    def compiler(
        self,
        positions: Sequence[int],
        package: EvidencePackage,
        context: ExecutionContext,
        checkpoint_tokens: int,
    ) -> Ask:
        given = _sections(
            candidates=package.candidates,
            prior_records=package.prior_records,
            check_results=package.check_results,
            execution_context=[context] if context != ExecutionContext() else [],
        )
        next_id = _next_id("O", (obligation.obligation_id for obligation in context.obligations))
        last, words = self._branch.entries[positions[-1]].number, checkpoint_tokens // 5

        def write(steps: Iterable[str]) -> str:
            return COMPILER.substitute(
                package=given, steps="\n".join(steps), last=last, words=words, next_id=next_id
            )

        cited = [self._log.entries[step].position for step in package.evidence]
        branch = self._branch
        units = (range(branch.unit_start(at), branch.unit_stop(at)) for at in cited)
        # A result needs its call, and a cited call its results.
        hidden = {
            at
            for unit, cite in zip(units, cited, strict=True)
            for at in unit
            if at not in self._shown
            and (at == cite or not self._indexed(at) or not self._indexed(cite))
        }
        characters = min(EVIDENCE_TOKENS, self._window // 16) * 4 // max(len(hidden), 1)
        steps = {at: self._index_line(at) for at in cited}
        steps |= {at: self._step(at, characters) for at in hidden}
        return self._ask("compiler", write, steps, [*cited, *reversed(positions)])

    def _ask(
        self,
        role: RoleName,
        write: Callable[[Iterable[str]], str],
        steps: dict[int, str],
        wanted: Sequence[int],
    ) -> Ask:
        instruction = write(steps[at] for at in sorted(steps))
        if count_tokens(instruction) * MARGIN < self._room:
            return Ask(role, instruction, self._view.messages, self._seconds)
        # There is no room behind the view, so the call goes without it and quotes the steps.
        budget = min(int(self._window * 0.9 / MARGIN) - count_tokens(write([])), WHOLE_TOKENS)
        blocks = [self._log.blocks[cover.block].text for cover in self._view.covers]
        earlier = [line(text, budget // 3 // len(blocks)) for text in blocks]
        task = [at for at in self._shown if self._branch.messages[at].role == "user"]
        first = [min(task), max(task)] if task else []
        characters = min(STEP_CHARACTERS, budget // 2)
        steps = self._listed(
            dict.fromkeys([*first, *wanted]),
            budget - sum(map(count_tokens, earlier)),
            lambda at: self._step(at, characters),
        )
        return Ask(role, write([*earlier, *(steps[at] for at in sorted(steps))]), (), self._seconds)

    def _listed(
        self, positions: Iterable[int], budget: int, write: Callable[[int], str]
    ) -> dict[int, str]:
        order = list(positions)
        return dict(zip(order, within(map(write, order), budget), strict=False))

    def _indexed(self, position: int) -> bool:
        """A call is listed with its result."""
        return not self._branch.messages[position].calls

    def _notable(self, position: int) -> bool:
        if deeds := self._deeds.at.get(position):
            return any(deed.action.may_write or deed.action.kind == "fetch" for deed in deeds)
        return self._indexed(position)

    def _index_line(self, position: int, words: int = 6) -> str:
        message, deeds = self._branch.messages[position], self._deeds.at.get(position, ())
        said = "; ".join(
            f"{line(deed.call.name, 10)} {_tail(deed.action.target)}"
            f" → {line(outcome_of(deed.result).output, words)}"
            for deed in deeds[:CALLS_PER_LINE]
        )
        return f"{self._label(position)} {said or line(message.text, 2 * words)}"

    def _step(self, position: int, characters: int) -> str:
        text, half = self._branch.messages[position].text, characters // 2
        if len(text) > characters:
            text = f"{text[:half]} […cut…] {text[len(text) - half :]}"
        # Indented, so that no line of a result can pass for a step of its own.
        return f"{self._label(position)} " + "\n  ".join(text.splitlines())

    def _label(self, position: int) -> str:
        entry = self._branch.entries[position]
        return f"[step {entry.number}] {entry.role}:"


def _tail(target: str) -> str:
    """A path is told by its end, and a command by its start."""
    names = target.split("/")
    return line(target if " " in target or len(names) < 4 else "/".join(["…", *names[-2:]]), 14)


def _sections(**lists: Sequence[object]) -> str:
    encode = msgspec.json.encode
    return "".join(f"{name}: {encode(items).decode()}\n" for name, items in lists.items() if items)


def _next_id(letter: str, ids: Iterable[str]) -> str:
    numbers = (int(found[0]) for text in ids if (found := re.search(r"\d{1,6}", text)))
    return f"{letter}{max(numbers, default=0) + 1}"
