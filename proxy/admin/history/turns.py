"""A turn, as the API, the dashboard and the command line all show it."""

from collections.abc import Iterator
from itertools import chain, islice

from msgspec import Struct

from foldline.engines.core.records import Entry
from foldline.engines.core.refs import Ref
from foldline.engines.economics.prices import Usage
from foldline.proxy.admin.figures import PAGE, TurnFigures, turn_figures
from foldline.proxy.admin.history.items import Item, item, view_items
from foldline.proxy.admin.history.sent import StoredRound, sent_on
from foldline.proxy.admin.history.sighting import Sighting, sighting
from foldline.proxy.admin.history.timeline import Timeline, conversations, root_of, timeline_of
from foldline.proxy.admin.log.originals import Original, original_lines
from foldline.proxy.admin.log.stored import Stored, opened
from foldline.proxy.services import Services
from foldline.proxy.turns.recipe import RoundRecipe


class RoundLine(Struct, frozen=True):
    """One request to the upstream. A turn has several after hidden rounds or refusals."""

    status: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    error: str


class TurnShown(Struct, frozen=True):
    session: str
    turn_count: int
    figures: TurnFigures
    rounds: list[RoundLine]
    round: int  # the one that the rest describes
    exact: bool
    caveats: list[str]
    request: str | None  # the body; None if it cannot be rebuilt
    untouched: bool  # it is the client's own request
    system: list[Item]
    tools: list[str]
    view: list[Item]
    reply: list[Item]
    unseen_count: int
    unseen: list[Original]
    search: Sighting | None


async def show_turn(
    services: Services,
    session: str,
    number: int,
    round: int = 0,
    query: str = "",
    offset: int = 0,
    limit: int = PAGE,
) -> TurnShown:
    """`offset` and `limit` page what the model did not see."""
    async with opened(services, session) as stored:
        timeline = await timeline_of(services.store, stored.listing.identity)
        return await turn_shown(stored, timeline, number, round, query, offset, limit)


async def sent_round(services: Services, session: str, number: int, round: int = 0) -> StoredRound:
    async with opened(services, session) as stored:
        timeline = await timeline_of(services.store, stored.listing.identity)
        return await sent_on(stored, timeline.turn(number), round)


async def turn_shown(
    stored: Stored,
    timeline: Timeline,
    number: int,
    round: int = 0,
    query: str = "",
    offset: int = 0,
    limit: int = PAGE,
) -> TurnShown:
    report = timeline.turn(number)
    sent = await sent_on(stored, report, round)
    view = sent.items()
    unseen = sent.unseen(view)
    page = islice(chain(*unseen), offset, offset + limit)
    entries = [sent.branch.entries[position] for position in page]
    messages = await stored.messages([sent.past.version(entry).content for entry in entries])
    rebuilt = sent.rebuilt
    return TurnShown(
        session=stored.session.id,
        turn_count=len(timeline.turns),
        figures=turn_figures(number, report),
        rounds=[_round_line(recipe) for recipe in sent.rounds],
        round=sent.round,
        exact=rebuilt is not None and rebuilt.exact,
        caveats=sent.caveats,
        request=rebuilt.body.decode(errors="replace") if rebuilt else None,
        untouched=rebuilt.is_own if rebuilt else bool(report.bypass),
        system=[item("", message) for message in sent.system],
        tools=sorted(rebuilt.envelope.tool_names) if rebuilt else [],
        view=view,
        reply=await _reply(sent),
        unseen_count=sum(map(len, unseen)),
        unseen=original_lines(entries, messages),
        search=await sighting(sent, view, unseen, query) if query.strip() else None,
    )


def newest_turn(stored: Stored, timeline: Timeline, branch: str = "", root: int = 0) -> int:
    """On the branch through a ref, in the conversation from `root`, or else in the one in use."""
    log = stored.session.log
    if branch:
        return timeline.leading_to(log, stored.leaf(branch)) or len(timeline.turns)
    found = conversations(stored.session)
    chosen = [conversation for conversation in found if conversation.first == root]
    chosen = chosen or [conversation for conversation in found if not conversation.is_sub_agent]
    for turn in range(len(timeline.turns), 0, -1):
        entry = timeline.turn(turn).entry
        if not chosen or root_of(stored.session, entry) == chosen[-1].first:
            return turn
    return len(timeline.turns)


def _round_line(recipe: RoundRecipe) -> RoundLine:
    usage = recipe.usage or Usage()
    return RoundLine(recipe.status, usage.input, usage.cached, usage.output, recipe.error)


async def _reply(sent: StoredRound) -> list[Item]:
    log = sent.stored.session.log
    entries = list(_reply_entries(sent))
    messages = await sent.stored.messages([log.original(entry).content for entry in entries])
    refs = (str(Ref("m", entry.number)) for entry in entries)
    return [item(ref, message) for ref, message in zip(refs, messages, strict=True)]


def _reply_entries(sent: StoredRound) -> Iterator[Entry]:
    """Of a request that was sent twice, each turn has the first reply logged after it began."""
    log = sent.stored.session.log
    number = sent.branch.tip.number if sent.branch and sent.report.status == 200 else -1
    while replies := [child for child in log.children.get(number, ()) if child.role == "assistant"]:
        later = (reply for reply in replies if reply.time >= sent.report.time)
        entry = next(later, replies[-1])
        yield entry
        number = entry.number


async def current_view(
    services: Services, session: str, branch: str = ""
) -> tuple[str, list[Item]]:
    """The newest turn's view and reply; or, after a `compress`, what the next turn will get."""
    async with opened(services, session) as stored:
        timeline = await timeline_of(services.store, stored.listing.identity)
        report = timeline.turn(newest_turn(stored, timeline, branch))
        sent = await sent_on(stored, report)
        plan = stored.session.log.plan(sent.branch)
        if plan and plan.time > report.time:
            return stored.session.id, list(view_items(await stored.current(branch)))
        return stored.session.id, [*sent.items(), *await _reply(sent)]
