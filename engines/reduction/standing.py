"""Where a branch holds instructions that last for the rest of a session."""

from foldline.engines.core.branch import Branch
from foldline.engines.core.message import Message
from foldline.engines.core.scan import Scan
from foldline.engines.toolcalls.speech import said_in
from foldline.engines.toolcalls.uses import uses_of


def is_rules(message: Message) -> bool:
    """Whether a message is a later system prompt, or rules that a client sends as the user."""
    if message.role in ("system", "assistant"):
        return message.role == "system"
    return any(piece.kind == "rules" for piece in said_in(message.prose))


class StandingPositions(Scan):
    def __init__(self) -> None:
        self.positions: set[int] = set()

    def read(self, branch: Branch, position: int) -> None:
        if is_rules(branch.messages[position]) or _loads_rules(branch, position):
            self.positions.add(position)

    def reread(self, branch: Branch, position: int) -> bool:
        self.positions.discard(position)
        self.read(branch, position)
        return True


def _loads_rules(branch: Branch, position: int) -> bool:
    for result in branch.messages[position].results:
        call = branch.call_of(position, result)
        for use in uses_of(call, result) if call else ():
            if any(piece.kind == "rules" for piece in use.said):
                return True
    return False
