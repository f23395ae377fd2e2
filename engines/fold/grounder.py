"""The Grounder: checks against the uncut log. It executes nothing.

Calls prove attempts, results prove outcomes and user messages prove requirements. The assistant's
prose proves nothing. A check is `contradicted` only where the log shows otherwise. What the log
merely lacks is `unknown`: it may have been summed, reworded, cut short or shown in an image.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.fold import spelling
from foldline.engines.fold.carriers import Check, CheckResult, Verdict, normal_path
from foldline.engines.fold.checkpoint import line
from foldline.engines.fold.deeds import Deed, Deeds, after
from foldline.engines.fold.spelling import squeezed, within
from foldline.engines.toolcalls.paths import resolve

LINE_SUFFIX = re.compile(r"(?::\d{1,9}(?:[-–:,]\d{1,9}){0,9}|#L\d{1,9}(?:-L?\d{1,9})?)$")
MISSING = re.compile(
    r"no such file|enoent|(?:file|path) (?:does not exist|not found)|no files found", re.IGNORECASE
)
GIT_DELETED = re.compile(r"\s*(?:D\s|deleted:|delete mode|rm ')")
ONE_FAILED = re.compile(r"\bFAIL(?:ED)?\b|\(fail\)|[✗✕×]|\bnot ok\b")
ONE_PASSED = re.compile(r"\bPASS(?:ED)?\b|\(pass\)|[✓✔]|^ok\b|\.\.\. ok$")
DISTINCTIVE_CHARACTERS = 8  # a shorter quote turns up somewhere in any long log
OPENING_CHARACTERS = 300
NOT_FOUND = "the file was not found"
DELETED = "the file was deleted"


class Finding(NamedTuple):
    verdict: Verdict
    observation: str
    position: int | None = None


class Run(NamedTuple):
    """A run of some tests. `passed` is None if its output does not say."""

    deed: Deed
    passed: bool | None

    @property
    def outcome(self) -> str:
        return "passed" if self.passed else "failed"


class Grounder:
    """A parameter called `cited` holds positions, as `positions` gives them."""

    def __init__(self, log: Log, branch: Branch, deeds: Deeds, root: str = "") -> None:
        self._log = log
        self._root = root
        self.branch = branch
        self.deeds = deeds

    def positions(self, steps: Iterable[int]) -> list[int]:
        """Where these steps are, each with the calls and results that go with it."""
        found: set[int] = set()
        for step in steps:
            entry = self._log.entries.get(step)
            if entry and self.branch.holds(entry):
                start = self.branch.unit_start(entry.position)
                found.update(range(start, self.branch.unit_stop(entry.position)))
        return sorted(found)

    def step(self, position: int | None) -> int:
        return 0 if position is None else self.branch.entries[position].number

    def path(self, text: str) -> str:
        return resolve(normal_path(LINE_SUFFIX.sub("", text.strip()), self._root))

    def check(self, check: Check, steps: Iterable[int] = ()) -> CheckResult:
        """Run a check that the Tracker asked for."""
        found = self._find(check, self.positions(steps))
        step = self.step(found.position)
        return CheckResult(check.check_name, check.target, found.verdict, found.observation, step)

    def _find(self, check: Check, cited: list[int]) -> Finding:
        target = check.target.strip()
        expected = (check.expected or "").strip().lower()
        match check.check_name:
            case "test_outcome":
                return self._test_outcome(target, expected or "pass", cited)
            case "path_seen" if target:
                return self.path_seen(target)
            case "file_changed" if target:
                return self.file_changed(target)
            case "quote" if target:
                return self.quote(target, cited)
            case "command_ran" if target:
                return self.command_ran(target, expected)
            case "still_current" if target and cited:
                return self._still_current(target, cited[-1])
        return Finding("unknown", "not a check that the log can answer")

    def path_seen(self, text: str) -> Finding:
        path = self.path(text)
        probes = spelling.probes(posixpath.basename(path))
        for position in reversed(range(len(self.branch))):
            for deed in reversed(self.deeds.at.get(position, ())):
                if _may_hold(deed, probes) and (found := _says_of_path(deed, path)):
                    return found
        return Finding("unknown", f"no call or result shows `{line(path, 20)}`")

    def file_changed(self, text: str) -> Finding:
        path = self.path(text)
        attempts = [deed for deed in self.deeds.naming(path) if deed.changes(path)]
        for deed in reversed(attempts):
            exact = any(within(path, named) for named in deed.changed)
            if exact and deed.outcome.status == "ok":
                return Finding("supported", "changed", deed.position)
        all_failed = attempts and not any(deed.took_effect for deed in attempts)
        if all_failed and self.deeds.last_sweep < attempts[0].position:
            last = attempts[-1].position
            return Finding("contradicted", "every attempt to change the file failed", last)
        return Finding("unknown", "no write, edit or patch of it is known to have succeeded")

    def quote(self, quote: str, cited: list[int]) -> Finding:
        probes = spelling.probes(quote)
        distinctive = len(quote) >= DISTINCTIVE_CHARACTERS
        elsewhere = reversed(range(len(self.branch))) if distinctive else ()
        for position in chain(cited, elsewhere):
            if any(spelling.quotes(text, quote) for text in self.texts(position, probes)):
                return Finding("supported", "present", position)
        if other := spelling.other_setting(self.text(cited), quote):
            verdict: Verdict = "unknown" if self._set_since(quote, cited[-1]) else "contradicted"
            return Finding(verdict, f"the cited message has `{other}`", cited[-1])
        return Finding("unknown", f"no call, result or user message has `{line(quote, 20)}`")

    def _set_since(self, setting: str, since: int) -> bool:
        """Whether a later call that changes files spells the setting's figure."""
        figure = spelling.FIGURE.findall(setting)[-1:]
        for position in range(since + 1, len(self.branch)):
            for deed in self.deeds.at.get(position, ()):
                changes_files = deed.took_effect and (deed.changed or deed.action.sweeping)
                if changes_files and all(text in deed.call.text for text in figure):
                    return True
        return False

    def value(self, value: str, cited: list[int]) -> Finding:
        """A value may be reworded or worked out, so nothing contradicts one."""
        if spelling.restates(self.text(cited), value):
            return Finding("supported", "present", cited[-1])
        found = self.quote(value, cited)
        return found if found.verdict == "supported" else Finding("unknown", found.observation)

    def command_ran(self, command: str, expected: str) -> Finding:
        wanted = squeezed(command)
        ran = [deed for deed in self.deeds.commands if wanted in squeezed(deed.action.command)]
        ran = [deed for deed in ran if deed.outcome.status != "refused"]
        for deed in reversed(ran):
            if not expected or expected == str(deed.outcome.exit_status):
                return Finding("supported", "ran", deed.position)
        if ran and expected.isdecimal() and all(_status_is_of(deed, wanted) for deed in ran):
            status = ran[-1].outcome.exit_status
            return Finding("contradicted", f"the command exited with {status}", ran[-1].position)
        return Finding("unknown", "no call shows this command with such an exit status")

    def runs(self, target: str, cited: list[int]) -> list[Run]:
        """The runs of a command, test, file or package, or else of the cited commands."""
        own = [deed for deed in self.deeds.test_runs if deed.position in cited]
        commands = {deed.action.command for deed in own}
        # `go test` also begins a run of one package, which says little of the cited one.
        only_own = any(target in command for command in commands)
        listed = any(target in deed.outcome.output for deed in own)
        runs = []
        for deed in self.deeds.test_runs:
            repeats = deed.action.command in commands
            if squeezed(target) in squeezed(deed.action.command):
                if repeats or not only_own:
                    runs.append(Run(deed, _command_passed(target, deed)))
            elif (passed := _one_passed(target, deed.outcome.output)) is not None:
                runs.append(Run(deed, passed))
            elif repeats:
                # A run that passes need not list its tests.
                runs.append(Run(deed, True if listed and deed.outcome.tests_passed else None))
        return runs

    def _test_outcome(self, target: str, expected: str, cited: list[int]) -> Finding:
        """The cited run decides, or else the latest. A later run that differs is mentioned."""
        runs = self.runs(target, cited)
        own = [run for run in runs if run.deed.position in cited and run.passed is not None]
        deciding = own or runs
        if not runs or deciding[-1].passed is None or not expected.startswith(("pass", "fail")):
            return Finding("unknown", "no run with a recognisable outcome")
        run = deciding[-1]
        observation = f"the {'cited' if own else 'latest'} run {run.outcome}"
        latest = runs[-1]
        if latest.passed not in (None, run.passed):
            step = self.step(latest.deed.position)
            observation += f"; a later run, in step {step}, {latest.outcome}"
        agrees = run.passed == expected.startswith("pass")
        return Finding("supported" if agrees else "contradicted", observation, run.deed.position)

    def writes_to(self, text: str, since: int) -> list[Deed]:
        path = self.path(text)
        later = after(self.deeds.naming(path), since)
        return [deed for deed in later if deed.changes(path) and deed.took_effect]

    def _still_current(self, path: str, since: int) -> Finding:
        if writes := self.writes_to(path, since):
            return Finding("unknown", "stale: written later", writes[0].position)
        if self.deeds.last_sweep > since:
            return Finding("unknown", "a later call may have changed it", self.deeds.last_sweep)
        return Finding("supported", "not written since")

    def text(self, cited: list[int]) -> str:
        return "\n".join(text for position in cited for text in self.texts(position, []))

    def texts(self, position: int, probes: list[str]) -> Iterator[str]:
        """What can prove something here and may hold the probes. A call goes with its result."""
        for deed in self.deeds.at.get(position, ()):
            if _may_hold(deed, probes):
                yield from deed.action.texts
                if deed.outcome.output not in deed.result.text:
                    yield deed.outcome.output  # the client escaped it
        message = self.branch.messages[position]
        if message.role != "assistant":
            texts = (part.text for part in message.parts)
            yield from (text for text in texts if all(probe in text for probe in probes))


def _may_hold(deed: Deed, probes: list[str]) -> bool:
    return all(probe in deed.result.text or probe in deed.call.text for probe in probes)


def _says_of_path(deed: Deed, path: str) -> Finding | None:
    action = deed.action
    output = deed.outcome.output
    printed = spelling.line_naming(path, output)
    meant = any(within(path, named) for named in action.reads + deed.changed)
    given = any(spelling.line_naming(path, text) for text in action.texts)
    if not (printed or meant or given):
        return None
    if not deed.outcome.failed and any(within(path, named) for named in action.deletes):
        return Finding("contradicted", DELETED, deed.position)
    if printed and action.command.startswith("git ") and GIT_DELETED.match(printed):
        return Finding("contradicted", DELETED, deed.position)
    if printed and (meant or given) and MISSING.search(printed):
        return Finding("contradicted", NOT_FOUND, deed.position)
    if not action.command and MISSING.search(output, 0, OPENING_CHARACTERS):
        if deed.outcome.failed and meant:
            return Finding("contradicted", NOT_FOUND, deed.position)
        if action.kind == "search":
            return None
    if printed or not deed.outcome.failed:
        return Finding("supported", "seen", deed.position)
    return None


def _status_is_of(deed: Deed, command: str) -> bool:
    """Whether the exit status is known, and is not that of a later command on the line."""
    is_last = squeezed(deed.action.command).endswith(command)
    return is_last and deed.outcome.exit_status is not None


def _command_passed(command: str, run: Deed) -> bool | None:
    """If a run of more packages than these fails, the failure may lie in the others."""
    following = run.action.command.partition(command)[2].split()[:1] if "/" in command else []
    wider = any("/" in word and not word.startswith(("-", ">", "2>")) for word in following)
    return None if wider and not run.outcome.tests_passed else run.outcome.tests_passed


def _one_passed(name: str, output: str) -> bool | None:
    """What a run's output says of one test, file or package."""
    if name not in output:
        return None
    whole = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    lines = [spelling.plain(text) for text in output.splitlines() if name in text]
    lines = [text for text in lines if whole.search(text)]
    if any(map(ONE_FAILED.search, lines)):
        return False
    return True if any(map(ONE_PASSED.search, lines)) else None
