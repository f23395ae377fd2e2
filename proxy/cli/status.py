"""The output of `foldline status`."""

from typing import TYPE_CHECKING, Any

from foldline.engines.continuity.status import ContinuityStatus
from foldline.engines.fold.state import FoldStatus
from foldline.engines.reduction.summary import excerpt
from foldline.proxy.admin.figures import BASELINE, Figures
from foldline.proxy.admin.listing.catalogue import Catalogue, Groups, filtered
from foldline.proxy.admin.listing.rows import Overview, SessionRow, overview
from foldline.proxy.admin.wording import (
    claim_marks,
    happenings,
    money,
    origin,
    short,
    size,
    troubles,
    when,
)
from foldline.proxy.cli.printing import heading, say, table
from foldline.storage.store import Store

if TYPE_CHECKING:
    from foldline.proxy.admin.log.inspection import Description


async def sessions(store: Store, words: str, limit: int, offset: int) -> Overview:
    if words:
        return await filtered(store, Catalogue(store), words, limit, offset)
    return await overview(store, limit, offset)


async def totals(store: Store, by: str) -> Groups:
    catalogue = Catalogue(store)
    await catalogue.refresh()
    return catalogue.totals(by)


def saving(figures: Figures) -> str:
    sums = money(figures)
    caveat = f" ({sums.caveat})" if sums.caveat else ""
    return (
        f"Saved {sums.saved} net ({sums.share}): {sums.cost} against a baseline of "
        f"{sums.baseline}{caveat}."
    )


def explain_baseline(*shown: Figures, baseline: str = BASELINE) -> None:
    say(f"Baseline: {baseline}.", dim=True)
    if any(figures.saved_dollars is None for figures in shown):
        say("tok: the price of one uncached input token, where no price is known.", dim=True)


def print_overview(overview: Overview) -> None:
    rows = []
    for session in overview.sessions:
        sums = money(session)
        counts = (f"{session.turns:,}", f"{session.cache_hit:.0%}", sums.baseline, sums.saved)
        rows.append((when(session.updated), *counts, session.model, session.id, _about(session)))
    if rows:
        figures = (">Turns", ">Cached", ">Baseline", ">Saved")
        table(("Updated", *figures, "Model", "Session", "About"), rows)
    say()
    for session in overview.sessions:
        for trouble in troubles(session):
            say(f"{session.id}: {trouble}")
    more = f" For the next: --offset {overview.next_offset}." if overview.next_offset else ""
    say(f"Sessions: {overview.session_count:,}, in {size(overview.store_bytes)}.{more}")
    if overview.totals.turns:
        say(f"{saving(overview.totals)} That is for the whole store, less replays.")
    elif overview.replay_totals:
        say(f"{saving(overview.replay_totals)} That is an estimate, from replays.")
    if rows:
        explain_baseline(*overview.sessions)


def _about(session: SessionRow) -> str:
    kind = ""
    if session.replay:
        kind = "replay"
    elif session.parent:
        kind = "sub-agent"
    facts = ", ".join(filter(None, (kind, session.agent, session.folder)))
    prompt = excerpt(session.prompt)
    return f"{prompt} ({facts})" if facts else prompt


def print_totals(totals: Groups) -> None:
    rows = []
    for group in totals.groups:
        sums = money(group)
        counts = (f"{group.turns:,}", short(group.input_tokens), f"{group.cache_hit:.0%}")
        rows.append((*counts, sums.cost, sums.saved, sums.share, group.name or "unknown"))
    table((">Turns", ">Input", ">Cached", ">Cost", ">Saved", ">", totals.by.capitalize()), rows)
    explain_baseline(*totals.groups)


def print_session(described: "Description") -> None:
    session, activity, inspection = described
    say(session.id, bold=True)
    say(_about(session))
    say(f"{session.model} over {session.protocol}, updated {when(session.updated)}")
    for line in troubles(session):
        say(line)
    say(
        f"{session.turns:,} turns, {session.rewrites:,} rewrites, {session.misses:,} cache misses, "
        f"{session.role_calls:,} role calls, {session.faults:,} faults"
    )
    say(
        f"Received {short(session.history_tokens)} tokens; sent {short(session.input_tokens)}, "
        f"{session.cache_hit:.0%} of them cached"
    )
    if latest := activity.latest:
        say(f"Latest turn: history {latest.history_tokens:,} tokens, view {latest.view_tokens:,}")
    say(saving(session))
    explain_baseline(session)
    events = [
        (event.turn or event.role or event.kind, when(event.time), what, why)
        for event in activity.events
        for what, why in happenings(event)
    ]
    title = f"Errors, misses and rewrites ({len(activity.events):,} of {activity.event_count:,})"
    _section(title, (">Turn", "Time", "What", "Why"), events)
    if inspection is None:
        return
    blocks = [
        (
            b.ref,
            b.kind,
            b.span,
            short(b.replaced_tokens),
            short(b.tokens),
            "yes" * b.in_view,
            b.topic,
        )
        for b in inspection.blocks
    ]
    columns = ("Ref", "Kind", "Span", ">Replaced", ">Tokens", "In view", "Topic")
    _section(f"Blocks ({inspection.block_count:,})", columns, blocks)
    branches = [
        (
            b.tip,
            f"{b.messages:,}",
            when(b.time),
            "shown here" if b.shown else b.leaves_after,
            b.opening,
        )
        for b in inspection.branches
    ]
    columns_ = ("Tip", ">Messages", "Updated", "Leaves after", "Opening")
    _section(f"Branches ({inspection.branch_count:,})", columns_, branches)
    _print_folds(inspection.fold)
    _print_generations(inspection.continuity)


def _section(title: str, columns: tuple[str, ...], rows: list[Any]) -> None:
    if rows:
        heading(title)
        table(columns, rows)


def _print_folds(fold: FoldStatus) -> None:
    for carrier in fold.carriers:
        heading(f"Carrier {carrier.carrier_id}" + " (dropped by a handoff)" * carrier.dropped)
        for version in carrier.versions:
            say(f"  v{version.version} in {version.block} [{version.verdict}] {version.summary}")
            for claim in version.claims:
                value = f" = {claim.value}" if claim.value else ""
                marks = ", ".join(claim_marks(claim))
                say(f"    - {claim.proposition}{value} [{marks}] {' '.join(claim.refs)}")
    dropped = [(a.attempt, d.subject, d.text, d.reason) for a in fold.attempts for d in a.dropped]
    _section("Dropped claims", (">Attempt", "Subject", "Claim", "Reason"), dropped)
    attempts = [
        (a.attempt, when(a.time), a.outcome, short(a.cost), f"b{a.block}" * bool(a.block), a.reason)
        for a in fold.attempts
    ]
    _section("Fold attempts", (">#", "Time", "Outcome", ">Cost, tok", "Block", "Reason"), attempts)
    if fold.requested:
        say("\nA fold has been asked for, and starts after the next request.")


def _print_generations(continuity: ContinuityStatus) -> None:
    generations = [(g.number, when(g.time), g.standing, origin(g)) for g in continuity.generations]
    if len(generations) > 1 or continuity.checkpoints:
        _section("Generations", (">#", "Began", "Standing", "From"), generations)
    checkpoints = [
        (c.ref, c.name, c.generation, f"no: {c.reason}" if c.reason else "yes")
        for c in continuity.checkpoints
    ]
    _section("Checkpoints", ("Ref", "Name", ">Generation", "Restorable"), checkpoints)
