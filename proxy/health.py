"""What this process has done and what has gone wrong, for the log, `/status` and metrics."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from foldline.engines.economics.report import Report, Totals

REPEAT_SECONDS = 60  # a fault that repeats within this time is counted, but not listed again

log = logging.getLogger("foldline")


class Fault(NamedTuple):
    time: float
    kind: str
    cause: str  # never conversation text or a credential


class Health:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.totals = Totals()
        self.statuses: Counter[int] = Counter()
        self.misses: Counter[str] = Counter()
        self.bypasses: Counter[str] = Counter()  # bodies that could not be read, by reason
        self.fault_counts: Counter[str] = Counter()
        self.faults: deque[Fault] = deque(maxlen=20)
        self.watchers: list[Callable[[str, Report], None]] = []  # told of each session's reports
        self._clock = clock

    def fault(self, kind: str, cause: str, error: BaseException | None = None) -> None:
        self.fault_counts[kind] += 1
        now = self._clock()
        if self.faults:
            last = self.faults[-1]
            if last.kind == kind and last.cause == cause and now - last.time <= REPEAT_SECONDS:
                return
        self.faults.append(Fault(now, kind, cause))
        log.warning("%s fault: %s", kind, cause, exc_info=error)

    def passed(self, status: int, what: str, bypass: str = "") -> None:
        """A request that belongs to no session."""
        if bypass:
            self.bypasses[bypass.partition(":")[0]] += 1
            what += f" [untouched: {bypass}]"
        self.statuses[status] += 1
        log.info("%d %s", status, what if what.isprintable() else ascii(what))

    def report(self, session: str, report: Report) -> None:
        self.totals.add(report)
        for watcher in self.watchers:
            watcher(session, report)
        if report.miss:
            self.misses[report.miss.partition(" ")[0]] += 1
        if report.kind != "role":
            self.statuses[report.status] += 1
        sizes = f"{report.history_tokens:,} → " if report.history_tokens else ""
        cached = report.cached_tokens / max(report.input_tokens, 1)
        notes = [
            f"{report.status} {session} {report.role or report.kind} {report.model}:",
            f"{sizes}{report.view_tokens:,} tokens, {cached:.0%} cached",
            f"in {report.rounds} rounds" if report.rounds > 1 else "",
            f"[rewrite: {report.rewrite}]" if report.rewrite else "",
            f"[cache miss: {report.miss}]" if report.miss not in ("", "rewrite") else "",
            f"[untouched: {report.bypass}]" if report.bypass else "",
            f"[fault: {report.fault}]" if report.fault else "",
        ]
        line = " ".join(filter(None, notes))
        log.info("%s", line if line.isprintable() else ascii(line))
