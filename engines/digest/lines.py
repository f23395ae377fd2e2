"""What a record is made of: lines, each with a claim on the record's budget."""

from dataclasses import dataclass, field
from enum import IntEnum

from foldline.engines.core.message import count_tokens

REF_TOKENS = 3
TAG_TOKENS = 10


class Claim(IntEnum):
    """The higher a line's claim, the longer it stays when the record must shrink."""

    LOOK = 1  # a read or a search
    DEED = 2  # a call that changed something, failed or is still running
    REMARK = 3  # what the agent said between calls
    REPLY = 4  # what the agent told the user, and what a sub-agent told the agent
    ASKED = 5  # a reply with a question that the user answered in few words
    RULES = 6  # a skill, a rules file or a client's reminder
    WORDS = 7  # what the user or the system said, and the newest plan


@dataclass(slots=True, eq=False)
class Line:
    """One item of the record. Quoted text may run over many lines of print."""

    position: int  # of the message that it tells of
    claim: Claim
    text: str
    tag: str = ""  # the element that quotes it; a call's line has none
    source: str = ""  # the file, tool or wrapper that it came from
    lead: str = ""  # printed directly before it: the call of a result, the question of an answer
    real: bool = False  # the message itself is sent, at its place
    repeated: bool = False  # a later message says the same
    changed_at: int = 0  # the position of a call that altered this line after it was read
    block: int = 0  # the number of another engine's block, whose text this is
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.measure()

    def measure(self) -> None:
        """Call this after a change to the text or the lead."""
        frame = TAG_TOKENS + count_tokens(self.source) if self.tag else 0
        self.tokens = count_tokens(self.text) + count_tokens(self.lead) + REF_TOKENS + frame
