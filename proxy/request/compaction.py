"""The size of prompt at which a client, left alone, has its history summarised.

A client goes by a window of its own, which may be smaller than the model's. It is known by the
product that its User-Agent header names.
"""

from typing import NamedTuple

UNKNOWN_SHARE = 0.8
UNKNOWN_TOKENS = 160_000


class Habit(NamedTuple):
    share: float = 1  # of its window
    reserve: int = 0  # tokens that it keeps free
    reserved_output: int = 0  # the most of its requested output that it keeps free as well
    largest_window: int | None = None


HABITS = {
    "claude-cli": Habit(reserve=13_000, reserved_output=20_000, largest_window=400_000),
    "codex": Habit(share=0.9, largest_window=272_000),
    "opencode": Habit(reserved_output=32_000),
    "pi": Habit(reserve=16_384),
    "qwencode": Habit(share=0.85),
    "geminicli": Habit(share=0.5),
}


def client_limit(agent: str, window: int, output_tokens: int) -> int | None:
    """None for a client that is not known."""
    product = agent.lower().partition("/")[0]
    family = product.replace("_", "-").partition("-")[0]  # as in codex_exec, GeminiCLI-acp
    habit = HABITS.get(product) or HABITS.get(family)
    if habit is None:
        return None
    window = min(window, habit.largest_window or window)
    reserved = habit.reserve + min(output_tokens or habit.reserved_output, habit.reserved_output)
    limit = int(window * habit.share) - reserved
    return limit if limit > 0 else None


def assumed_limit(window: int) -> int:
    """For an unknown client. The sooner it is taken to compact, the less saving is claimed."""
    return min(int(window * UNKNOWN_SHARE), UNKNOWN_TOKENS)
