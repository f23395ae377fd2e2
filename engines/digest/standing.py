"""Instructions that hold for the rest of a session, wherever they arrived."""

import re
from typing import NamedTuple

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Message, Part, count_tokens
from foldline.engines.digest.names import names_in
from foldline.engines.digest.quoting import one_line, tagged
from foldline.engines.digest.scope import Scope
from foldline.engines.reduction.truncation import ends
from foldline.engines.toolcalls.actions import Action, action_of, outcome_of, same_path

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
DIGITS = re.compile(r"\d+")
OPENING_CHARACTERS = 600
MOST_ORDERS = 64
LEAST_TOKENS = 200


class Order(NamedTuple):
    position: int
    tag: str
    source: str
    text: str
    names: tuple[str, ...] = ()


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
            self._orders.append(order._replace(text=text, names=names_in(text)))
        if len(self._orders) > MOST_ORDERS:
            # Clients repeat reminders, with other figures; those go before any rule does.
            shapes = [DIGITS.sub("", order.text[:OPENING_CHARACTERS]) for order in self._orders]
            repeats = (at for at, shape in enumerate(shapes) if shape in shapes[at + 1 :])
            del self._orders[next(repeats, MOST_ORDERS // 2)]

    def names(self) -> list[str]:
        return [name for order in self._orders for name in order.names]

    def holds(self, position: int) -> bool:
        return any(order.position == position for order in self._orders)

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
        for order in sorted(orders, key=lambda order: (order.tag == "tool-text", -order.position)):
            source = scope.label(order.position, order.source)
            if tokens > LEAST_TOKENS:
                text = ends(order.text, tokens - LEAST_TOKENS // 2, scope.ref(order.position))
                texts[order] = tagged(order.tag, text, source)
                tokens -= count_tokens(texts[order])
        lines = [texts[order] for order in orders if order in texts]
        if left := [scope.label(o.position, o.source[-60:]) for o in orders if o not in texts]:
            lines.append(f"[{len(left)} more did not fit] {one_line(', '.join(left), 400)}")
        return "\n".join(lines)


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
