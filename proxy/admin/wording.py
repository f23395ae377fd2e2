"""Figures and conversation text, as the dashboard and the CLI write them for people."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from foldline.engines.economics.report import Report
from foldline.proxy.admin import reasons
from foldline.proxy.admin.figures import Figures

if TYPE_CHECKING:  # `status --line` must not wait for these
    from foldline.engines.continuity.lineage import Generation
    from foldline.engines.fold.state import ClaimStatus
    from foldline.proxy.admin.history.sighting import Sighting
    from foldline.proxy.admin.listing.rows import SessionRow
    from foldline.proxy.upstream.lessons import Lesson

# What moves a terminal's cursor or reorders a line. Tabs and line ends are left.
CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
LISTED_PLACES = 12


class Money(NamedTuple):
    saved: str
    share: str  # of the baseline
    cost: str
    baseline: str
    loss: bool
    caveat: str


def money(figures: Figures) -> Money:
    """In dollars where the price is known, else in plain input tokens."""
    caveat = ""
    if figures.saved_dollars is None:
        cost = figures.cost
        baseline = figures.baseline
        written = token_units
        places = 0
    else:
        cost = figures.cost_dollars
        baseline = figures.baseline_dollars
        written = dollars
        places = 4
        if figures.unpriced:
            caveat = f"{figures.unpriced:,} calls with no known price left out"
    saved = round(baseline - cost, places)  # or a loss too small to show would be a red zero
    share = f"{saved / baseline:z.0%}" if baseline else "–"
    return Money(written(saved), share, written(cost), written(baseline), saved < 0, caveat)


def dollars(amount: float) -> str:
    places = 4 if 0 < abs(amount) < 0.1 else 2
    return f"{'-' * (amount < 0)}${abs(amount):,.{places}f}"


def token_units(amount: float) -> str:
    return f"{short(amount)} tok"


def short(amount: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "K")):
        if abs(amount) >= unit * 0.9995:
            return f"{amount / unit:.3g}{suffix}"
    return str(round(amount))


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M}"


def price(report: Report, amount: float) -> str:
    """An amount in plain input tokens, at the price that one request had."""
    if report.dollars_per_million is None:
        return token_units(amount)
    return dollars(amount * report.dollars_per_million / 1e6)


def happenings(report: Report) -> list[tuple[str, str]]:
    """What made a request notable, each with its reason in plain words."""
    found = []
    if report.status >= 300:
        what = "error" if reasons.is_error(report.status) else "interrupted"
        found.append((what, reasons.explain_status(report.status)))
    if report.rewrite:
        found.append(("rewrite", reasons.explain_rewrite(report.rewrite)))
    if report.miss:
        cost = f" It cost {price(report, report.miss_cost)} more." if report.miss_cost else ""
        found.append(("cache miss", reasons.explain_miss(report.miss) + cost))
    if report.bypass:
        found.append(("untouched", f"{report.bypass}. {reasons.bypass_advice(report.bypass)}"))
    if report.fault:
        found.append(("fault", report.fault))
    return found


def verdict(sighting: "Sighting") -> list[str]:
    """Sentences, of which the first is the answer."""
    if sighting.in_view:
        return ["In view.", f"The model got these words in {_some(sighting.seen_in)}."]
    found = []
    if sighting.unseen_in:
        refs = _some(sighting.unseen_in)
        found.append(f"The client sent them in {refs}, which foldline left out or shortened.")
    if sighting.dropped_in:
        found.append(
            f"They were once in {_some(sighting.dropped_in)}, which the client itself had cleared, "
            "compacted away or left on another branch."
        )
    nowhere = "A search for them as whole words finds no earlier message either."
    return ["Not in view.", *(found or [nowhere])]


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:LISTED_PLACES])
    return f"{listed} and others" if len(names) > LISTED_PLACES else listed


def troubles(row: "SessionRow") -> list[str]:
    """What keeps a session from working, or from saving anything."""
    found = [reasons.passed_through(count, reason) for reason, count in row.bypasses.items()]
    if row.errors:
        requests = row.turns + row.side_requests
        failed = f"{counted(row.errors, 'request')} of {requests:,} failed."
        if reasons.is_error(row.status):
            failed += f" The latest got {reasons.explain_status(row.status)}"
        found.insert(0, failed)
    return found


def learned(lesson: "Lesson") -> str:
    value = f" of {lesson.value:,} tokens" if lesson.topic.endswith("window") else ""
    value = value if lesson.value > 1 else ""
    return (
        f"{lesson.model}: {lesson.topic}{value}, for one {lesson.scope} until "
        f"{when(lesson.lapses)}. Evidence: {lesson.evidence}"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def claim_marks(claim: "ClaimStatus") -> list[str]:
    stale = f"stale since {claim.stale_since}" if claim.stale_since else ""
    return list(filter(None, (claim.verdict, stale, "retracted" * claim.retracted)))


def origin(generation: "Generation") -> str:
    rollover = generation.rollover
    if rollover is None:
        return "the session's start"
    how = f"a return to {rollover.checkpoint}" if rollover.checkpoint else "a fresh start"
    forced = ", under pressure" if rollover.trigger == "pressure" else ""
    return f"{how}{forced}, with handoff b{rollover.handoff}"


def visible(text: str) -> str:
    """Control characters spelled out, so that they are read rather than obeyed."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
