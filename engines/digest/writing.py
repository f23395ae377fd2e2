"""A digest's text: its sections, in the order that keeps unchanged text in front."""

from dataclasses import dataclass
from importlib.resources import files

from foldline.engines.core.message import count_tokens
from foldline.engines.core.refs import Ref
from foldline.engines.digest.files import Interest
from foldline.engines.digest.ledger import attention, ledger
from foldline.engines.digest.names import names_in
from foldline.engines.digest.narrative import carried
from foldline.engines.digest.scan import Reading
from foldline.engines.digest.scope import Scope
from foldline.engines.reduction.truncation import ends

HEADER = files(__package__).joinpath("header.txt").read_text(encoding="utf-8").strip()
WORDS_TOKENS = 4000
PLAN_TOKENS = 3000
CARRIED_TOKENS = 6000


@dataclass(frozen=True, slots=True)
class Budget:
    tokens: int  # for the whole text
    work: int  # for the agent's steps
    break_even: float  # the chance of use per request that earns a token its place


def bare_text(scope: Scope, handoff_tokens: int) -> str:
    span = f" ({scope.span(scope.start, scope.cut)})" if scope.refs else ""
    count = scope.cut - scope.start
    header = f"History, not a new request: {count} earlier messages{span} are hidden to save space."
    newest = scope.handoffs[-1:] if handoff_tokens else ()
    notes = (ends(block.text, handoff_tokens, str(Ref("b", block.number))) for block in newest)
    return "\n".join(["<digest>", header, *notes, "</digest>"])


def digest_text(reading: Reading, scope: Scope, budget: Budget, how_to_fetch: str) -> str:
    """Sections take their share in order of importance, each from what the others left."""
    hidden = f"{scope.span(scope.start, scope.cut)} " if scope.refs else ""
    size = scope.branch.tokens(scope.start, scope.cut)
    closing = f"The record ends here. It stands for {hidden}({size:,} tokens).\n</digest>"
    opening = f"<digest>\n{HEADER} {how_to_fetch}".rstrip()
    room = budget.tokens - count_tokens(opening + closing) - 60

    def spend(text: str) -> str:
        nonlocal room
        room -= count_tokens(text)
        return text

    lines = carried(scope, min(CARRIED_TOKENS, room // 4))
    if checkpoint := scope.checkpoint:
        lines.append((min(checkpoint.stop, scope.cut) - 1, checkpoint.text))
    spend("\n".join(text for _, text in lines))
    standing = spend(reading.standing.render(scope, room * 2 // 3))
    words = reading.narrative.words(scope, min(max(WORDS_TOKENS, budget.work), room // 2))
    spend("\n".join(text for _, text in words))
    plan = spend(reading.tasks.render(scope, min(PLAN_TOKENS, room // 2)))
    work = reading.narrative.work(scope, min(budget.work, room // 2))
    spend("\n".join(text for _, text in work))
    history = "\n".join(text for _, text in sorted(words + work + lines, key=lambda line: line[0]))
    messages, request = scope.branch.messages, reading.request
    brief = "\n".join([plan, *(messages[at].prose for at in reading.narrative.latest)])
    interest = Interest(request, brief, attention(reading.sightings, request, brief))
    pieces = reading.files.choose(scope, interest, budget.break_even, room * 3 // 5)
    in_use = spend(reading.files.render(pieces, scope))
    shown = [
        *reading.standing.names(),
        *names_in("\n".join([history, plan, *(messages[at].prose for at in scope.kept)])),
        *(name for piece in pieces for name in piece.names),
    ]
    names = ledger(reading.sightings, request, shown, scope, budget.break_even, room - 30)
    sections = {
        "Standing instructions, still in force": standing,
        "History": history,
        "The agent's plan": plan,
        "Files and pages in use, as last known": in_use,
        "Names in play, by where they were last seen": names
        and f"<tool-text>\n{names}\n</tool-text>",
    }
    body = (f"# {title}\n{text}" for title, text in sections.items() if text)
    return "\n\n".join([opening, *body, closing])
