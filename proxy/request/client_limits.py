"""The size of prompt at which a client, left alone, has its history summarised.

A client goes by a window of its own, which may be smaller than the model's. It is known by the
product that its User-Agent header names.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from foldline.proxy.upstream.models import LONG_CONTEXT_BETA

UNKNOWN_SHARE = 0.8
UNKNOWN_TOKENS = 160_000
CLAUDE_CODE = "claude-cli"
CODEX = "codex"
# Before version 4.7, Claude Code uses a model's long window only if the user asks for it.
CLAUDE_OPT_IN = re.compile(r"claude-(?:opus|sonnet)-4(?![-.][7-9]\b)")
CLAUDE_SHORT_WINDOW = 200_000


class Habit(NamedTuple):
    share: float = 1  # of its window
    reserve: int = 0  # tokens that it keeps free
    reserved_output: int = 0  # the most of its requested output that it keeps free as well
    largest_window: int | None = None


class Setup(NamedTuple):
    """How one client departs from its habit."""

    window: int | None = None  # in place of its habit's largest
    limit: int | None = None  # it compacts here at the latest
    share: float = 1  # or at this share of what its window leaves for the prompt


HABITS = {
    CLAUDE_CODE: Habit(reserve=13_000, reserved_output=20_000, largest_window=400_000),
    CODEX: Habit(share=0.9, largest_window=272_000),
    "opencode": Habit(reserved_output=32_000),
    "pi": Habit(reserve=16_384),
    "qwencode": Habit(share=0.85),
    "geminicli": Habit(share=0.5),
}
USUAL = Setup()


def setup_of(
    agent: str, model: str, headers: Mapping[str, str], chosen: Mapping[str, Setup]
) -> Setup:
    """`chosen` is what the user is known to have set, by the clients' names in `HABITS`."""
    client = _client(agent)
    setup = chosen.get(client, USUAL)
    opted_in = LONG_CONTEXT_BETA in headers.get("anthropic-beta", "")
    if client == CLAUDE_CODE and CLAUDE_OPT_IN.search(model) and not opted_in:
        return setup._replace(window=min(setup.window or CLAUDE_SHORT_WINDOW, CLAUDE_SHORT_WINDOW))
    return setup


def client_limit(agent: str, window: int, output_tokens: int, setup: Setup = USUAL) -> int | None:
    """None for a client that is not known."""
    habit = HABITS.get(_client(agent))
    if habit is None:
        return None
    window = min(window, setup.window or habit.largest_window or window)
    room = window - min(output_tokens or habit.reserved_output, habit.reserved_output)
    limit = int(min(room * habit.share - habit.reserve, room * setup.share, setup.limit or room))
    return limit if limit > 0 else None


def assumed_limit(window: int) -> int:
    """For an unknown client. The sooner it is taken to compact, the less saving is claimed."""
    return min(int(window * UNKNOWN_SHARE), UNKNOWN_TOKENS)


def _client(agent: str) -> str:
    product = agent.lower().partition("/")[0]
    if product in HABITS:
        return product
    return product.replace("_", "-").partition("-")[0]  # as in codex_exec, GeminiCLI-acp
