"""The agent's newest written plan and to-do list."""

import re

import orjson

from foldline.engines.core.message import Part, count_tokens
from foldline.engines.digest.quoting import one_line, tagged
from foldline.engines.digest.scope import Scope
from foldline.engines.reduction.truncation import ends
from foldline.engines.toolcalls.actions import Action, Outcome

CREATED = re.compile(r"Task #(\w+) created successfully: (.+)")
MOST_TASKS = 40


class Tasks:
    def __init__(self) -> None:
        self._newest: dict[bool, tuple[int, str, bool]] = {}  # by whether it is a list
        self._items: dict[
            str, tuple[str, str]
        ] = {}  # for agents that keep a list one call at a time

    def note(self, call: Part, action: Action, outcome: Outcome, position: int) -> None:
        if action.plan:
            self._newest[action.plan.startswith("[")] = (position, action.plan, outcome.failed)
        elif "task" in call.name.lower() and not outcome.failed and self._item(call, outcome):
            lines = (f"[{state}] #{key} {text}" for key, (state, text) in self._items.items())
            self._newest[True] = (position, "\n".join(lines), False)

    def _item(self, call: Part, outcome: Outcome) -> bool:
        if created := CREATED.match(outcome.output):
            finished = all(state == "completed" for state, _ in self._items.values())
            items = [] if finished else list(self._items.items())[-MOST_TASKS:]
            self._items = dict([*items, (created[1], ("pending", one_line(created[2], 200)))])
            return True
        try:
            given = orjson.loads(call.text)
            key = str(given["taskId"])
            self._items[key] = (str(given["status"]), self._items[key][1])
        except (orjson.JSONDecodeError, KeyError, TypeError):
            return False
        return True

    def render(self, scope: Scope, tokens: int) -> str:
        parts = []
        for is_list, (position, text, refused) in sorted(self._newest.items(), reverse=True):
            # An update in the kept tail names one item, so the list is told even then.
            if tokens > 0 and (
                scope.tells(position) or (is_list and self._items and position >= scope.cut)
            ):
                source = scope.label(position, "not accepted as it stood" if refused else "")
                parts.append(tagged("agent-plan", ends(text, tokens, scope.ref(position)), source))
                tokens -= count_tokens(parts[-1])
        return "\n".join(reversed(parts))
