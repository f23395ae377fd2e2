"""Finding a branch's exchanges. An exchange is a reply with all that answers it."""

from foldline.engines.core.branch import Branch

RECENT_EXCHANGES = 3


def starts_exchange(branch: Branch, position: int) -> bool:
    return branch.messages[position].role == "assistant" and branch.starts_unit(position)


def recent_start(branch: Branch) -> int:
    """Where the last three exchanges start; 0 if there are fewer."""
    found = 0
    for position in range(len(branch) - 1, -1, -1):
        found += starts_exchange(branch, position)
        if found == RECENT_EXCHANGES:
            return position
    return 0


def reply_before(branch: Branch, position: int) -> str:
    """What the agent wrote directly before this message, if it was the last to speak."""
    before = branch.messages[position - 1]
    return before.prose if position and before.role == "assistant" else ""
