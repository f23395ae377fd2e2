"""What one request, or one role call, used and saved."""

from typing import Literal

from msgspec import Struct

ReportKind = Literal["turn", "side", "role"]


class Report(Struct, omit_defaults=True):
    """Holds no conversation text. Costs are in plain input tokens."""

    kind: ReportKind
    time: float
    model: str
    status: int = 200
    entry: int = 0  # the newest message of the request
    role: str = ""
    history_tokens: int = 0  # what the client sent
    view_tokens: int = 0  # what the last round sent
    input_tokens: int = 0  # this and the next two sum all rounds
    cached_tokens: int = 0
    output_tokens: int = 0
    rounds: int = 1
    cost: float = 0.0
    baseline: float = 0.0  # the same client without the proxy, compacting at its window
    dollars_per_million: float | None = None
    rewrite: str = ""  # the reason, if this request made one
    miss: str = ""  # the cause, if the cache held less than it should have
    bypass: str = ""  # the reason, if the request went through untouched
    fault: str = ""
    gauge: tuple[int, int] = (0, 0)  # estimated and reported tokens, for whoever serves next
    window: int = 0  # the model's, less room for the reply, if it is known
    miss_cost: float = 0.0  # what the miss added to `cost`
    agent: str = ""  # the product that the User-Agent header names
    parent: str = ""  # for a sub-agent, the client's name for the session that started it
    recipe: bytes = b""  # the fingerprint of what is needed to write the turn's requests again
    start: tuple[int, ...] = ()  # checksums of how the prompt starts, to explain the next miss


class Totals(Struct):
    """Sums of reports, as stored beside each session."""

    turns: int = 0
    side_requests: int = 0
    role_calls: int = 0
    rewrites: int = 0
    faults: int = 0
    misses: int = 0
    unpriced: int = 0  # reports that cost something, at no known price
    history_tokens: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    baseline: float = 0.0
    cost_dollars: float = 0.0  # this and the next count only models with a known price
    baseline_dollars: float = 0.0

    def add(self, report: Report) -> None:
        self.turns += report.kind == "turn"
        self.side_requests += report.kind == "side"
        self.role_calls += report.kind == "role"
        self.rewrites += bool(report.rewrite)
        self.faults += bool(report.fault)
        self.misses += bool(report.miss)
        self.unpriced += report.cost > 0 and report.dollars_per_million is None
        self.history_tokens += report.history_tokens
        self.input_tokens += report.input_tokens
        self.cached_tokens += report.cached_tokens
        self.output_tokens += report.output_tokens
        self.cost += report.cost
        self.baseline += report.baseline
        dollars = (report.dollars_per_million or 0.0) / 1e6
        self.cost_dollars += report.cost * dollars
        self.baseline_dollars += report.baseline * dollars
