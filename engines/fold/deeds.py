"""The tool calls of a branch with their outcomes, indexed for the Grounder."""

import posixpath
from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Part
from foldline.engines.core.scan import Scan
from foldline.engines.toolcalls.facts import Action, Outcome, Said
from foldline.engines.toolcalls.paths import same_path
from foldline.engines.toolcalls.uses import Reader


class Deed(Struct, frozen=True, gc=False):
    """One use of a tool. A script that calls several tools makes several."""

    position: int  # of the result
    call: Part
    result: Part
    action: Action
    outcome: Outcome
    said: tuple[Said, ...]

    @property
    def changed(self) -> tuple[str, ...]:
        """The paths that it set out to write or delete."""
        return self.action.writes + self.action.deletes

    def changes(self, path: str) -> bool:
        return any(same_path(path, named) for named in self.changed)

    @property
    def took_effect(self) -> bool:
        if self.outcome.status == "failed":
            return self.action.kind == "shell"  # one part of a line can write before another fails
        return self.outcome.status != "refused"


class Deeds(Scan):
    """Every list is oldest first."""

    def __init__(self) -> None:
        self.at: dict[int, list[Deed]] = {}
        self.commands: list[Deed] = []
        self.test_runs: list[Deed] = []
        self.writes: list[Deed] = []
        self.last_sweep = -1  # the position of the newest call that may have changed any file
        self._by_name: dict[str, list[Deed]] = {}
        self._reader = Reader()

    def read(self, branch: Branch, position: int) -> None:
        for result in branch.messages[position].results:
            if call := branch.call_of(position, result):
                for use in self._reader.read(call, result):
                    self._add(Deed(position, call, result, use.action, use.outcome, use.said))

    def reread(self, branch: Branch, position: int) -> bool:
        message = branch.messages[position]
        return not (message.calls or message.results)

    def naming(self, path: str) -> list[Deed]:
        """Those that read, write or delete a file with this path's last name."""
        return self._by_name.get(posixpath.basename(path), [])

    def _add(self, deed: Deed) -> None:
        action = deed.action
        self.at.setdefault(deed.position, []).append(deed)
        for name in {posixpath.basename(path) for path in action.reads + deed.changed}:
            self._by_name.setdefault(name, []).append(deed)
        if action.command:
            self.commands.append(deed)
        if deed.changed and deed.took_effect:
            self.writes.append(deed)
        if action.tests:
            self.test_runs.append(deed)
        elif action.sweeping:
            self.last_sweep = deed.position


def after(deeds: Sequence[Deed], position: int) -> Sequence[Deed]:
    return deeds[bisect_right(deeds, position, key=lambda deed: deed.position) :]
