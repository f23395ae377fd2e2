"""What a run's reports add up to, beside the totals."""

from collections import Counter

from foldline.engines.economics.report import Report

FULL_SHARE = 0.95  # an agent's own compaction needs the rest for its instruction and summary


class Tally:
    def __init__(self) -> None:
        self.bypasses: Counter[str] = Counter()  # requests that passed through, by reason
        self.outgrown: dict[str, Report] = {}  # by session: its last turn, if that would not fit

    def note(self, session: str, report: Report) -> None:
        if report.bypass:
            self.bypasses[report.bypass] += 1
        # A sub-agent is resumed through its parent.
        if report.kind != "turn" or report.parent:
            return
        self.outgrown.pop(session, None)
        if report.window and report.history_tokens > report.window * FULL_SHARE:
            self.outgrown[session] = report
