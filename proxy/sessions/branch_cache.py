"""What is remembered of a branch's last request, to make its next one cheap."""

from bisect import bisect_left

from msgspec import Struct, field

from foldline.engines.core.branch import Branch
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
    prompt: int = 0  # the size of its last prompt, which the cache should hold
    cache_seen: bool = False  # the upstream has reported a cache hit

    @property
    def size(self) -> int:
        return (len(self.body.spelling) + self.body.unspelled) * BYTES_PER_BODY_BYTE

    def overlap(self, branch: Branch) -> int:
        """How many entries the two branches share."""
        if branch.holds(self.branch.tip):
            return len(self.branch)
        return bisect_left(self.branch.entries, True, key=lambda entry: not branch.holds(entry))
