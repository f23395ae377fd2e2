"""After a long pause, an unrelated request starts a new generation.

A judge model gives the probability that the request is related to the earlier ones. Any doubt or
failure leaves the context as it is, and each request is judged only once.
"""

import re
from contextlib import suppress
from importlib.resources import files

import orjson
from msgspec import Struct

from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.continuity.rollover import MAX_CHARACTERS, Handoff, roll_over
from foldline.engines.core.arguments import ToolError, parse
from foldline.engines.core.steps import Answer, Ask, Steps, ask
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import consult, spoken

JUDGE = files(__package__).joinpath("judge.txt").read_text("utf-8")
HANDOFF = files(__package__).joinpath("handoff.txt").read_text("utf-8")
GATE = "continuity.gate"
NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)%?")
EARLIER_INPUTS = 5
JUDGED_CHARACTERS = 2000
QUOTED_CHARACTERS = 4000


class Verdict(Struct, frozen=True):
    outcome: str  # unrelated, related, undecided, malformed or failed
    probability: float | None = None


def gate(turn: Turn, options: ContinuityOptions) -> Steps[None]:
    start = _input_after_gap(turn, options.gate_seconds)
    if start is None:
        return
    messages = turn.branch.messages
    new = "\n".join(message.prose for message in messages[start:] if message.role == "user").strip()
    judged = next(turn.states(GATE, Verdict), None)
    if not new or (judged and judged[0].at == turn.branch.tip.number):
        return
    earlier = [message for message in messages[:start] if message.role == "user"][-EARLIER_INPUTS:]
    question = JUDGE.format(
        earlier="\n".join(_quoted(message.prose, JUDGED_CHARACTERS) for message in earlier),
        new=_quoted(new, JUDGED_CHARACTERS),
    )
    answer = yield from ask(Ask("judge", question, seconds=options.judge_seconds))
    verdict = _verdict(answer, options)
    turn.keep_state(GATE, verdict)
    if verdict.outcome == "unrelated":
        instruction = HANDOFF.format(new=_quoted(new, QUOTED_CHARACTERS))
        written = yield from consult(turn, start, instruction)
        with suppress(ToolError):
            roll_over(turn, options, _handoff(written), "pressure", start)


def _input_after_gap(turn: Turn, seconds: float) -> int | None:
    """Where the user's new input starts, if it follows a final reply by this long."""
    messages = turn.branch.messages
    start = len(messages)
    while start and messages[start - 1].role in ("user", "system"):
        start -= 1
    if not 0 < start < len(messages):
        return None
    reply = messages[start - 1]
    final = reply.role == "assistant" and not reply.calls
    pause = turn.now - turn.branch.entries[start - 1].time
    return start if final and pause >= seconds else None


def _verdict(answer: Answer, options: ContinuityOptions) -> Verdict:
    if answer.error or answer.truncated:
        return Verdict("failed")
    numbers = NUMBER.findall(spoken(answer))
    if len(numbers) != 1 or "%" in numbers[0]:
        return Verdict("malformed")
    probability = float(numbers[0])
    if not 0 <= probability <= 1:
        return Verdict("malformed")
    if probability <= options.gate_unrelated:
        return Verdict("unrelated", probability)
    return Verdict("related" if probability >= options.gate_related else "undecided", probability)


def _handoff(answer: Answer) -> Handoff:
    """The model can see its tools, so it may call the rollover instead of writing prose."""
    if answer.arguments:
        return parse(Handoff, answer.arguments[0])
    text = spoken(answer)
    if answer.error or answer.truncated or not 0 < len(text) <= MAX_CHARACTERS:
        raise ToolError("no usable handoff came")
    return Handoff(handoff=text)


def _quoted(text: str, characters: int) -> str:
    return orjson.dumps(text[:characters]).decode()
