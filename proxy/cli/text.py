"""The output of `show`, `search`, `export` and the commands that change a session."""

import sys
from collections.abc import Sequence

from foldline.proxy.admin.history.items import Item
from foldline.proxy.admin.history.sent import StoredRound
from foldline.proxy.admin.history.turns import TurnShown
from foldline.proxy.admin.log.changes import Changed
from foldline.proxy.admin.log.export import export
from foldline.proxy.admin.log.originals import Original, Shown
from foldline.proxy.admin.log.searching import SearchPage
from foldline.proxy.admin.wording import counted, happenings, price, verdict, when
from foldline.proxy.cli.printing import heading, say, table
from foldline.proxy.services import Services


def print_shown(shown: Shown) -> None:
    say(f"{shown.ref}  {shown.kind}  {when(shown.time)}  {shown.session}", bold=True)
    for part in shown.parts:
        if len(shown.parts) > 1 or part.name or not part.text:
            heading(f"{part.ref}  {part.kind} {part.name}".strip())
        for name, value in part.arguments.items():
            say(f"{name}:\n{value}" if "\n" in value else f"{name}: {value}")
        if not part.arguments:
            say(part.text)
    if shown.children:
        say(f"It took in {', '.join(shown.children)}.")
    if shown.original_count:
        heading(f"It stands for {shown.original_count:,} messages")
        _print_originals(shown.originals, shown.original_count)
    neighbours = {"Previous": shown.previous, "Next": shown.next, "Turn": shown.turn}
    if any(neighbours.values()):
        say("\n" + "  ".join(f"{what}: {it}" for what, it in neighbours.items() if it), dim=True)


def _print_originals(page: Sequence[Original], count: int) -> None:
    rows = ((each.ref, each.role, f"{each.tokens:,}", each.preview) for each in page)
    table((">Ref", "Role", ">Tokens", "Opening"), rows)
    if len(page) < count:
        say("For the others, use --offset or --limit.")


def print_turn(turn: TurnShown) -> None:
    if turn.search:
        return say(" ".join(verdict(turn.search)))
    report = turn.figures
    say(
        f"Turn {report.turn:,} of {turn.turn_count:,}  {when(report.time)}  {turn.session}",
        bold=True,
    )
    say(
        f"Status {report.status} from {report.model}. Cost {price(report, report.cost)}. "
        f"View {report.view_tokens:,} tokens, of a history of {report.history_tokens:,}. "
        f"{report.cached_tokens:,} of {report.input_tokens:,} input tokens were cached."
    )
    for what, why in happenings(report):
        say(f"{what.capitalize()}: {why}")
    for number, round in enumerate(turn.rounds, 1):
        if len(turn.rounds) > 1 or round.error:
            shown = " (shown)" if number == turn.round else ""
            used = f"{round.input_tokens:,} in, {round.cached_tokens:,} cached"
            say(f"Round {number}{shown}: {round.status}, {used}. {round.error}".strip())
    for caveat in turn.caveats:
        say(caveat)
    if turn.tools:
        say(f"Tools: {', '.join(turn.tools)}")
    for item in (*turn.system, *turn.view):
        heading("  ".join(filter(None, (item.ref, item.kind, item.sent))))
        _print_item(item)
    for item in turn.reply:
        heading(f"{item.ref}  the reply")
        _print_item(item)
    if turn.unseen_count:
        heading(f"The model did not get {counted(turn.unseen_count, 'message')} whole")
        _print_originals(turn.unseen, turn.unseen_count)
    else:
        heading("The model got every message that the client sent")
    if turn.request is not None:
        say("\nFor the request's exact bytes, add --raw.", dim=True)
    return None


def _print_item(item: Item) -> None:
    if item.reasoning:
        say(f"[reasoning] {item.reasoning}", dim=True)
    if item.text:
        say(item.text)


def print_request(sent: StoredRound) -> None:
    """Byte for byte, unless a terminal would obey some of them."""
    body = sent.body()
    for caveat in sent.caveats:
        say(f"foldline: {caveat}", err=True)
    if sys.stdout.isatty():
        say(body.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()


def print_hits(found: SearchPage) -> None:
    for row in found.named:
        say(f"{row.id}  has this id  {row.prompt}", bold=True)
    for row in found.sessions if found.hits else ():
        say(f"{row.id}  {row.prompt}", bold=True)
        for hit in found.hits:
            if hit.session == row.id:
                loose = "  (loose match)" if hit.loose else ""
                say(f"  {hit.ref}  {hit.kind}  {when(hit.time)}{loose}\n    {hit.preview}")
        if row.id in found.more_in:
            say(f"  For more in this session: --session {row.id}", dim=True)
    if found.next_offset:
        say(f"For more: --offset {found.next_offset}")
    if not found.hits and not found.named:
        hint = "" if found.sessions else " To find a ref or a tool call's id, give its --session."
        say(f"Nothing matches.{hint}")


def print_change(changed: Changed) -> None:
    say(f"{changed.session}: {changed.result}")


async def print_export(services: Services, session: str, format: str, branch: str) -> None:
    async for chunk in export(services, session, format, branch):
        sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
