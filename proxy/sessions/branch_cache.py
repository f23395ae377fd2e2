"""What is remembered of a conversation's last request, to make its next one cheap."""

from msgspec import Struct, field

from foldline.engines.core.branch import Branch
from foldline.engines.core.turn import Gauge
from foldline.engines.core.view import Viewer
from foldline.proxy.upstream.counts import Counts
from foldline.proxy.wire.body import Body, Splicer

BYTES_PER_BODY_BYTE = 3  # its messages, their texts, and what engines have made of those


class BranchCache(Struct, eq=False):
    """All of it can be rebuilt from the log and the next request."""

    session: str
    body: Body
    branch: Branch
    epoch: int  # the session's, when the branch was matched
    viewer: Viewer
    splicer: Splicer
    memo: dict[str, object] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    gauge: Gauge = field(default_factory=Gauge)
    prompt: int = 0  # the size of its last prompt, which the cache should hold
    cache_seen: bool = False  # the upstream has reported a cache hit
    density: float = 0.0  # the most tokens that it has reported per estimated one

    @property
    def size(self) -> int:
        return len(self.body.spelling) * BYTES_PER_BODY_BYTE

    def overlap(self, branch: Branch) -> int:
        """How many entries the two branches share."""
        low, high = 0, len(self.branch)
        if branch.holds(self.branch.tip):
            return high
        while low < high:
            middle = (low + high + 1) // 2
            if branch.holds(self.branch.entries[middle - 1]):
                low = middle
            else:
                high = middle - 1
        return low
