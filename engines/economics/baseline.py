"""What a turn would have cost without the proxy.

The baseline is the same client with the same cache. When its history reaches nine tenths of the
window, it has the model write a summary and carries on from that.
"""

from msgspec import Struct

from foldline.engines.core.branch import Branch
from foldline.engines.economics.prices import Prices, Usage

COMPACTS_AT = 0.9
SUMMARY_SHARE = 0.02  # of the window
SUMMARY_TOKENS = 4000


class Direct(Struct, frozen=True, gc=False):
    """One request as the client would have sent it, in the upstream's tokens."""

    head: int
    history: int
    previous: int  # how much history the request before it had
    cached: int  # how much of head and history the provider would still hold


def baseline(request: Direct, output: int, window: int, prices: Prices) -> float:
    room = int(window * COMPACTS_AT) - request.head
    summary = min(int(window * SUMMARY_SHARE), SUMMARY_TOKENS)
    cycle = max(room - summary, 1)

    def compactions(history: int) -> int:
        return max(history - summary - 1, 0) // cycle

    done = compactions(request.history)
    prompt = request.head + request.history - done * cycle
    if done > compactions(request.previous) and request.previous:
        full = request.head + room
        compaction = Usage(full, full if request.cached else 0, summary)
        return prices.bill(compaction + Usage(prompt, min(request.cached, request.head), output))
    cached = max(request.cached - done * cycle, min(request.cached, request.head))
    return prices.bill(Usage(prompt, min(cached, prompt), output))


def previous_stop(branch: Branch) -> int:
    """Where the history of the request before this one ended: at the start of the last reply."""
    for position in range(len(branch) - 1, -1, -1):
        if branch.messages[position].role == "assistant":
            return branch.unit_start(position)
    return 0
