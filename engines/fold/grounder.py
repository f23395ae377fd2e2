"""The Grounder: six checks against the uncut log. It executes nothing.

Calls prove attempts, results prove outcomes and user messages prove requirements; the assistant's
prose proves nothing. What the log cannot settle is `unknown`.
"""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.message import Part
from foldline.engines.fold.carriers import Check, CheckResult, Verdict, normal_path
from foldline.engines.fold.deeds import EDGE_CHARACTERS, Deed, Deeds
from foldline.engines.fold.runs import one_passed, plain
from foldline.engines.toolcalls.actions import action_of, outcome_of, same_path
from foldline.engines.toolcalls.shell import resolve

WORD = re.compile(r"[A-Za-z0-9_]+")
PATH_CHARACTERS = re.compile(r"[\w./@~+-]*")
LINE_NUMBER = re.compile(r"(?::\d+(?:[-–:,]\d+)*|#L\d+(?:-L?\d+)?)$")
GUTTER = re.compile(r"^(?:[ \t]*|[^\s:]{1,300}[:-])\d+[→\t:|-]", re.MULTILINE)  # line numbers
MISSING = re.compile(
    r"no such file|enoent|(?:file|path) (?:does not exist|not found)|no files found", re.I
)
DELETED = re.compile(r"\s*(?:D\s|deleted:|delete mode|rm ')")
TRUNCATED = re.compile(
    r"[\[(<….][^\n]{0,40}(?:truncated|omitted|more lines)|<persisted-output>", re.IGNORECASE
)
DISTINCTIVE_CHARACTERS = 8  # a shorter value turns up somewhere in any long log


class Finding(NamedTuple):
    verdict: Verdict
    observation: str
    position: int | None = None


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    if "contradicted" in found:
        return "contradicted"
    return "supported" if found == {"supported"} else "unknown"


class Grounder:
    def __init__(self, log: Log, branch: Branch, deeds: Deeds, root: str = "") -> None:
        self._log, self._branch, self._root = log, branch, root
        self.deeds = deeds

    def positions(self, steps: Iterable[int]) -> list[int]:
        """Where these steps are, each with the calls and results that go with it."""
        branch, entries = self._branch, map(self._log.entries.get, steps)
        held = [entry.position for entry in entries if entry and branch.holds(entry)]
        units = (range(branch.unit_start(at), branch.unit_stop(at)) for at in held)
        return sorted({at for unit in units for at in unit}.difference([len(branch)]))

    def check(self, check: Check, steps: Iterable[int] = ()) -> CheckResult:
        verdict, observation, position = self._find(check, self.positions(steps))
        step = 0 if position is None else self._branch.entries[position].number
        return CheckResult(check.check_name, check.target, verdict, observation, step)

    def path(self, text: str) -> str:
        return resolve(normal_path(LINE_NUMBER.sub("", text.strip()), self._root))

    def later_write(self, paths: Iterable[str], since: int, *, any_source: bool = False) -> int:
        """The step of the first write after position `since` to one of the paths, or 0."""
        later = [
            deed.position
            for path in map(self.path, paths)
            for deed in _after(self.deeds.naming(path), since)
            if deed.changes(path) and deed.took_effect
        ]
        if any_source:
            later += (deed.position for deed in _after(self.deeds.source_edits, since)[:1])
        return self._branch.entries[min(later)].number if later else 0

    def _find(self, check: Check, cited: list[int]) -> Finding:
        target, expected = check.target.strip(), (check.expected or "").strip().lower()
        match check.check_name:
            case "test_outcome":
                return self._test_outcome(target, expected, cited)
            case "path_seen" if target:
                return self._path_seen(self.path(target), cited)
            case "file_changed" if target:
                return self._file_changed(self.path(target))
            case "quote" if target:
                return self._quote(target, cited)
            case "command_ran" if target:
                return self._command_ran(target, expected)
            case "still_current" if target and cited:
                return self._still_current(target, cited[-1])
        return Finding("unknown", "not a check that the log can answer")

    def _path_seen(self, path: str, cited: list[int]) -> Finding:
        name, hinted = posixpath.basename(path), False
        probes = _probes(name)
        for position, part, deed in self._sources(range(len(self._branch) - 1, -1, -1)):
            if not all(map(part.text.__contains__, probes)):
                continue
            text = _readable(part).replace("\\", "/")
            line, partly = _mention(path, text)
            hinted |= partly
            if deed is None:
                continue
            action = deed.action
            named = [*action.reads, *action.writes, *action.deletes]
            meant = any(_within(path, other) for other in named)
            if line is None and not meant:
                continue
            if part.kind == "result" and line and _gone(line, name, deed):
                return Finding("contradicted", "its latest mention says it is gone", position)
            if not deed.failed and any(_within(path, other) for other in action.deletes):
                return Finding("contradicted", "it was deleted", position)
            if not action.command and MISSING.search(deed.result.text, 0, EDGE_CHARACTERS):
                if deed.failed and meant:
                    return Finding("contradicted", "it was not found", position)
                if action.kind == "search":
                    continue
            if not deed.failed or (part.kind == "result" and line):
                return Finding("supported", "seen", position)
        if hinted or self._partial(cited):
            return Finding("unknown", "no call or result shows this very path")
        return Finding("contradicted", "it occurs in no call or result")

    def _file_changed(self, path: str) -> Finding:
        attempts = [deed for deed in self.deeds.naming(path) if deed.changes(path)]
        for deed in reversed(attempts):
            exact = any(_within(path, named) for named in deed.action.writes + deed.action.deletes)
            if exact and not deed.failed and not deed.action.command:
                return Finding("supported", "changed", deed.position)
        failed = attempts and not any(deed.took_effect for deed in attempts)
        if failed and self.deeds.last_sweep < attempts[0].position:
            return Finding("contradicted", "every attempt failed", attempts[-1].position)
        return Finding("unknown", "no write, edit or patch of it is known to have succeeded")

    def _quote(self, quote: str, cited: list[int]) -> Finding:
        # Tools number the lines that they print, so each line of a quote is sought by itself.
        lines = [line for line in plain(quote).splitlines() if line.strip()] or [quote]
        probes, squeezed, vague = _probes(quote), list(map(_squeezed, lines)), None
        for position, part, _ in self._sources(chain(cited, range(len(self._branch))[::-1])):
            if not all(map(part.text.__contains__, probes)):
                continue
            texts = (plain(_readable(part)), part.text)
            text = next((t for t in texts if all(map(_squeezed(t).__contains__, squeezed))), "")
            if not text:
                continue
            if quote.isdecimal():
                text = GUTTER.sub("", text)
            trusted = position in cited or len(quote) >= DISTINCTIVE_CHARACTERS
            if trusted and all(_stands_alone(line, text) for line in lines):
                return Finding("supported", "present", position)
            vague = position
            if not trusted:
                break
        if vague is not None:
            return Finding("unknown", "it occurs only inside other words or in other steps")
        if self._partial(cited):
            return Finding("unknown", "a cited step is an image, or was cut short")
        return Finding("contradicted", "it occurs in no call, result or user message")

    def _command_ran(self, command: str, expected: str) -> Finding:
        wanted = _squeezed(command)
        ran = [deed for deed in self.deeds.commands if wanted in _squeezed(deed.action.command)]
        if not ran:
            unfamiliar = (
                part
                for _, part, deed in self._sources(range(len(self._branch)))
                if part.kind == "call" and (deed is None or deed.action.kind == "unknown")
            )
            if any(wanted in _squeezed(_readable(part)) for part in unfamiliar):
                return Finding("unknown", "it went to an unfamiliar tool")
            return Finding("contradicted", "no call contains it")
        for deed in reversed(ran):
            if not expected or expected == str(deed.exit_status):
                return Finding("supported", "ran", deed.position)
        if expected.isdecimal() and all(deed.exit_status is not None for deed in ran):
            return Finding("contradicted", f"it exited {ran[-1].exit_status}", ran[-1].position)
        return Finding("unknown", "the result shows no such exit status")

    def _test_outcome(self, target: str, expected: str, cited: list[int]) -> Finding:
        runs = self.deeds.runs
        own = [run.action.command for run in runs if run.position in cited]
        for run in reversed(runs):
            command = run.action.command
            if own and not target and command not in own:
                continue
            if _squeezed(target) in _squeezed(command):
                # `go test` also begins a run of one package, which says little of the cited one.
                if command not in own and any(target in other for other in own):
                    continue
                passed = run.passed
            elif (passed := one_passed(target, outcome_of(run.result).output)) is None:
                if command not in own:
                    continue
                passed = run.passed or None
                if not any(target in seen.result.text for seen in runs if seen.position in cited):
                    passed = None
            if passed is None or not (expected or "pass").startswith(("pass", "fail")):
                break
            agrees = passed != expected.startswith("fail")
            seen = f"the latest run {'passed' if passed else 'failed'}"
            return Finding("supported" if agrees else "contradicted", seen, run.position)
        return Finding("unknown", "no run with a recognisable outcome")

    def _still_current(self, path: str, since: int) -> Finding:
        if step := self.later_write([path], since):
            return Finding("unknown", "stale: written later", self._log.entries[step].position)
        if self.deeds.last_sweep > since:
            return Finding("unknown", "a later call may have changed it", self.deeds.last_sweep)
        return Finding("supported", "not written since")

    def _sources(self, positions: Iterable[int]) -> Iterator[tuple[int, Part, Deed | None]]:
        """The parts that can prove something. A call comes with its result, at its position."""
        for position in positions:
            message = self._branch.messages[position]
            for deed in reversed(self.deeds.at.get(position, ())):
                yield position, deed.result, deed
                yield position, deed.call, deed
            if message.role != "assistant":
                yield from ((position, part, None) for part in message.parts if part.kind == "text")

    def _partial(self, cited: Sequence[int]) -> bool:
        """Whether the model may have seen something in these steps that their text lacks."""
        for position in cited:
            entry, message = self._branch.entries[position], self._branch.messages[position]
            if self._log.original(entry).key != message.key or entry.number in self._log.exchanges:
                return True
            for part in message.parts:
                if part.kind in ("image", "other") or (part.kind == "result" and _cut(part)):
                    return True
        return False


def _after(deeds: list[Deed], since: int) -> list[Deed]:
    return deeds[bisect_right(deeds, since, key=lambda deed: deed.position) :]


def _cut(result: Part) -> bool:
    lowered = result.text.lower()
    marked = any(word in lowered for word in ("truncated", "omitted", "more lines", "persisted"))
    return bool(result.opaque_tokens or (marked and TRUNCATED.search(result.text)))


def _readable(part: Part) -> str:
    return "\n".join(action_of(part).texts) if part.kind == "call" else outcome_of(part).output


def _probes(text: str) -> list[str]:
    """Pieces that survive escaping and respacing, to rule most of the log out quickly."""
    return sorted(WORD.findall(plain(text)), key=len, reverse=True)[:6]


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _stands_alone(line: str, text: str) -> bool:
    """Whether a line occurs other than as part of a longer word or number: 12 is not in 120."""
    letters = _squeezed(line)
    start, end = (r"\s*".join(map(re.escape, edge)) for edge in (letters[:40], letters[-40:]))
    before = r"(?<![A-Za-z0-9_])(?<!\d[.,](?=\d))" if WORD.match(letters[0]) else ""
    after = r"(?![A-Za-z0-9_])(?!(?<=\d)[.,]\d)" if WORD.match(letters[-1]) else ""
    patterns = [before + start + after] if len(letters) <= 40 else [before + start, end + after]
    return all(re.search(pattern, text) for pattern in patterns)


def _within(path: str, seen: str) -> bool:
    return seen == path or seen.endswith("/" + path)


def _mention(path: str, text: str) -> tuple[str | None, bool]:
    """The last line that spells the path out, and whether the text may mean it at all."""
    name, partly = posixpath.basename(path) or path, False
    for found in reversed(list(re.finditer(rf"{re.escape(name)}(?![\w-]|\.\w)", text))):
        before = text[max(found.start() - EDGE_CHARACTERS, 0) : found.start()].rpartition("\n")[2]
        leading = PATH_CHARACTERS.findall(before[::-1])[0][::-1]
        seen = posixpath.normpath(leading + name)
        spelled = not PATH_CHARACTERS.fullmatch(path) and (before + name).endswith(path)
        if _within(path, seen) or spelled:
            after = text[found.start() : found.end() + EDGE_CHARACTERS].partition("\n")[0]
            return before + after, True
        partly |= same_path(path, seen) or (before + name).endswith(path)
    return None, partly


def _gone(line: str, name: str, deed: Deed) -> bool:
    if deed.action.command.startswith("git ") and DELETED.match(line):
        return True
    return name in deed.call.text and MISSING.search(line) is not None
