"""The calls of a branch with their outcomes, indexed once and extended from fold to fold."""

import posixpath
import re

from msgspec import Struct
from msgspec.structs import replace

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Part
from foldline.engines.core.records import Entry
from foldline.engines.fold.runs import run_passed, runs_tests
from foldline.engines.toolcalls.actions import Action, action_of, outcome_of, same_path

STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)
POLLED = re.compile(r'"session_id":\s*"?(\d+)')
PROSE_FILES = (".md", ".rst", ".txt")
EDGE_CHARACTERS = 300


class Deed(Struct, frozen=True, gc=False):
    position: int  # of the result
    call: Part
    result: Part
    action: Action
    failed: bool
    exit_status: int | None
    passed: bool | None  # if it ran tests

    def changes(self, path: str) -> bool:
        """Whether it set out to write or delete this path."""
        return any(same_path(path, named) for named in self.action.writes + self.action.deletes)

    @property
    def took_effect(self) -> bool:
        # One part of a shell line can write before another fails.
        return not self.failed or self.action.kind == "shell"


class Deeds:
    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.at: dict[int, list[Deed]] = {}
        self.commands: list[Deed] = []
        self.runs: list[Deed] = []
        self.source_edits: list[Deed] = []
        self.last_sweep = -1  # the position of the newest call that may have changed anything
        self._by_name: dict[str, list[Deed]] = {}
        self._running: dict[str, Action] = {}
        self._tip: Entry | None = None

    def of(self, branch: Branch) -> "Deeds":
        """This index brought up to date. It starts afresh if it was of another branch."""
        tip = self._tip
        if tip and not (branch.holds(tip) and branch.entries[tip.position].chain == tip.chain):
            self._clear()
            tip = None
        for position in range(tip.position + 1 if tip else 0, len(branch)):
            for result in branch.messages[position].results:
                if call := branch.call_of(position, result):
                    self._add(position, call, result)
        self._tip = branch.tip
        return self

    def naming(self, path: str) -> list[Deed]:
        """Those that read, write or delete a file with this path's last name, oldest first."""
        return self._by_name.get(posixpath.basename(path), [])

    def _add(self, position: int, call: Part, result: Part) -> None:
        action, outcome = replace(action_of(call), texts=(), changes=()), outcome_of(result)
        if not action.command and (polled := POLLED.search(call.text, 0, EDGE_CHARACTERS)):
            action = self._running.get(polled[1], action)
        if started := STILL_RUNNING.search(result.text, 0, EDGE_CHARACTERS):
            self._running[started[1]] = action
        tests = runs_tests(action)
        passed = run_passed(action.command, outcome) if tests else None
        deed = Deed(position, call, result, action, outcome.failed, outcome.exit_status, passed)
        self.at.setdefault(position, []).append(deed)
        changed = action.writes + action.deletes
        for name in {posixpath.basename(path) for path in action.reads + changed}:
            self._by_name.setdefault(name, []).append(deed)
        if action.command:
            self.commands.append(deed)
        if tests:
            self.runs.append(deed)
        elif deed.took_effect and any(not path.endswith(PROSE_FILES) for path in changed):
            self.source_edits.append(deed)
        if action.may_write and not tests and (action.sweeping or not changed):
            self.last_sweep = position
