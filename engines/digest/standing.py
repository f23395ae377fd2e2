"""Instructions that hold for the rest of a session, wherever they arrived."""

import re
from typing import NamedTuple

from engines.actions import Action, action_of, outcome_of, same_path
from engines.branch import Branch
from engines.digest.quoting import tagged
from engines.digest.scope import Scope
from engines.message import Message, Part, count_tokens
from engines.truncation import ends

RULES_FILE = re.compile(
    r"(?:^|/)(?:(?:SKILL|AGENTS?|CLAUDE|GEMINI|QWEN|CONVENTIONS)(?:\.local|\.override)?\.md"
    r"|copilot-instructions\.md|\.(?:cursor|windsurf|cline)rules|rules/[^/]+\.mdc?)$"
)
RULES_MESSAGE = re.compile(
    r"^\s*(?:# \S+\.md instructions|<(?:skill|skill_content|user_instructions|instructions)\b"
    r"|Base directory for this skill|# claudeMd|Contents of \S+(?:CLAUDE|AGENTS)\.md)",
    re.IGNORECASE | re.MULTILINE,
)
SKILL_TOOL = re.compile(r"(?:(?:load|use|activate|read|get)_?)?skill", re.IGNORECASE)
OPENING_CHARACTERS = 600
MOST_ORDERS = 64


class Order(NamedTuple):
    position: int
    tag: str
    source: str
    text: str


def is_rules(message: Message) -> bool:
    """Whether a message is a later system prompt, or rules that a client sends as the user."""
    texts = (part.text[:OPENING_CHARACTERS] for part in message.parts if part.kind == "text")
    return message.role == "system" or any(map(RULES_MESSAGE.search, texts))


def rules_source(call: Part, action: Action) -> str:
    """The skill or rules file that a call loads, if it loads one."""
    if SKILL_TOOL.fullmatch(call.name):
        return f"{call.name} {action.target}"
    files = [path for path in action.reads if RULES_FILE.search(path)]
    return " ".join(files)


class Standing:
    def __init__(self) -> None:
        self._orders: list[Order] = []

    def note(self, order: Order) -> None:
        if text := order.text.strip():
            self._orders.append(order._replace(text=text))
        if len(self._orders) > MOST_ORDERS:
            # Clients repeat reminders as system messages; those go before any rule does.
            texts = [order.text for order in self._orders]
            repeats = (order for at, order in enumerate(self._orders) if order.text in texts[:at])
            shortest = min(self._orders[8:-8], key=lambda order: len(order.text))
            self._orders.remove(next(repeats, shortest))

    def amend(self, action: Action) -> None:
        """Follow the agent's own changes to a rules file."""
        for at, order in enumerate(self._orders):
            text = order.text
            for path, old, new in action.changes:
                if same_path(path, order.source):
                    text = new if old is None else text.replace(old, new, 1) if old else text
            self._orders[at] = order._replace(text=text)

    def render(self, scope: Scope, tokens: int) -> str:
        """Verbatim. If they do not all fit, what tools loaded shrinks first, the oldest first."""
        said = [order for order in self._orders if order.position < scope.start]
        orders = []
        for order in self._orders:
            repeated = any(
                order.text in o.text for o in said if o.tag != "tool-text" or o.tag == order.tag
            )
            if scope.tells(order.position) and not repeated:
                said.append(order)
                orders.append(order)
        texts = {}
        for order in sorted(orders, key=lambda o: (o.tag == "tool-text", -o.position)):
            if tokens > 0:
                text = ends(order.text, max(tokens - 200, 30), scope.ref(order.position))
                source = scope.label(order.position, order.source)
                texts[order.position, order.source] = tagged(order.tag, text, source)
                tokens -= count_tokens(texts[order.position, order.source])
        return "\n".join(texts[key] for key in sorted(texts))


def standing(branch: Branch, start: int, stop: int) -> list[int]:
    """The positions in a span that hold standing instructions."""

    def loads_rules(position: int, result: Part) -> bool:
        call = branch.call_of(position, result)
        return bool(call and rules_source(call, action_of(call))) and not outcome_of(result).failed

    return [
        at
        for at, message in enumerate(branch.messages[start:stop], start)
        if (message.role != "assistant" and is_rules(message))
        or any(loads_rules(at, result) for result in message.results)
    ]
