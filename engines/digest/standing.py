"""Text that an agent is given again and again: skills, rules files and a client's reminders.

Only a file's newest reading stays, and it follows the agent's own changes to the file. Of equal
reminders only the newest stays, so the mode that was set last is seen last.
"""

import re

from foldline.engines.digest.lines import Claim, Line
from foldline.engines.toolcalls.facts import Action
from foldline.engines.toolcalls.paths import same_path

DIGITS = re.compile(r"\d+")
SHAPE_CHARACTERS = 600
EDITED = " (with later edits)"
CHANGED = " (the file has changed since)"


class Standing:
    def __init__(self) -> None:
        self._readings: dict[Line, str] = {}  # each with its file or skill
        self._reminders: dict[str, Line] = {}  # by text
        self._shapes: dict[str, Line] = {}  # by text without its figures

    def load(self, line: Line, partial: bool) -> bool:
        """Take in a reading of a skill or a rules file. False if the record has it already."""
        same = [old for old, source in self._readings.items() if same_path(source, line.source)]
        if any(line.text in old.text and not old.source.endswith(CHANGED) for old in same):
            return False
        for old in same:
            starts_alike = old.text.partition("\n")[0] == line.text.partition("\n")[0]
            if not partial or starts_alike or old.text in line.text or old.source.endswith(CHANGED):
                self._end(old, line.position)
        self._readings[line] = line.source
        return True

    def remind(self, line: Line) -> None:
        if earlier := self._reminders.get(line.text):
            earlier.repeated = True
        self._reminders[line.text] = line
        # Clients repeat a reminder with other figures. The old ones must not crowd out replies.
        shape = DIGITS.sub("", line.text[:SHAPE_CHARACTERS])
        if earlier := self._shapes.get(shape):
            earlier.claim = Claim.REMARK
        self._shapes[shape] = line

    def follow(self, action: Action, position: int) -> None:
        """Take in a call that succeeded."""
        if not (action.writes or action.deletes):
            return
        for line, source in list(self._readings.items()):
            if any(same_path(path, source) for path in action.deletes):
                self._end(line, position)
            elif any(same_path(path, source) for path in action.writes):
                _amend(line, source, action)
                line.changed_at = position

    def _end(self, line: Line, position: int) -> None:
        del self._readings[line]
        line.repeated = True
        line.changed_at = position


def _amend(line: Line, source: str, action: Action) -> None:
    changes = [change for change in action.changes if same_path(change.path, source)]
    known = bool(changes) and not line.source.endswith(CHANGED)
    for change in changes:
        if change.old is None:
            line.text = change.new
            known = True
        elif change.old and change.old in line.text:
            line.text = line.text.replace(change.old, change.new, -1 if change.everywhere else 1)
        else:
            known = False
    line.source = source + (EDITED if known else CHANGED)
    line.measure()
