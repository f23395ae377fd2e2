"""Summaries: asking the agent's model for one, and framing one so that it reads as history."""

import re
from collections.abc import Sequence
from importlib.resources import files

import msgspec

from foldline.engines.core.message import Message, count_tokens
from foldline.engines.core.steps import Answer, Ask, Steps, ask
from foldline.engines.core.turn import Turn

TEMPLATE = files(__package__).joinpath("summary.txt").read_text("utf-8")
MAX_TOKENS = 8192
MIN_SOURCE_TOKENS = 200
THINKING = re.compile(r"\s*<(?:think|thinking|reasoning)>")
THOUGHT = re.compile(r"(?<!`)</(?:think|thinking|reasoning)>")


class _Compacting(msgspec.Struct, forbid_unknown_fields=True):
    summary: str


def summarise(turn: Turn, start: int, stop: int) -> Steps[str | None]:
    """Notes on a span that ends with a unit, or None if no usable ones came."""
    source = sum(size for at, size in turn.view.sizes().items() if start <= at < stop)
    if source < MIN_SOURCE_TOKENS:
        return None
    subject = "the conversation above"
    if start:
        subject += f', from the message that starts "{excerpt(turn.branch.messages[start].text)}",'
    words = min(source // 4, turn.terms.window // 20, 2000)
    answer = yield from consult(turn, stop, TEMPLATE.format(subject=subject, words=words))
    text = _notes(answer)
    usable = text and not answer.error and not answer.truncated
    return text if usable and count_tokens(text) < min(source, MAX_TOKENS) else None


def _notes(answer: Answer) -> str:
    """The model can see its tools. Prose beside a call is the task going on, and no summary."""
    if not answer.arguments:
        return spoken(answer)
    try:
        return msgspec.json.decode(answer.arguments[0], type=_Compacting).summary.strip()
    except msgspec.DecodeError:
        return ""


def spoken(answer: Answer) -> str:
    """An answer's text, less the reasoning that some servers leave in it."""
    text = answer.text.strip()
    if text.startswith(("{", "```")):
        return text
    # A chat template may supply the opening tag itself, so that only the closing one arrives.
    *thought, said = THOUGHT.split(text, maxsplit=1)
    return said.strip() if thought or not THINKING.match(said) else ""


def consult(turn: Turn, stop: int, instruction: str) -> Steps[Answer]:
    """Put an instruction after the view up to `stop`, which the provider has in its cache."""
    shown = zip(turn.view.positions, turn.view.messages, strict=True)
    prefix: Sequence[Message] = [message for at, message in shown if at < stop]
    size = turn.head_tokens + sum(message.tokens for message in prefix) + count_tokens(instruction)
    if turn.terms.gauge.tokens(size) > turn.terms.window:
        return Answer(error="the messages to be read do not fit the window")
    return (yield from ask(Ask("summary", instruction, prefix)))


def framed(tag: str, header: str, text: str) -> str:
    """A block's text. Nothing quoted inside it can open or close the frame."""
    inside = re.sub(rf"<(?=/?{tag})", "&lt;", f"{header}\n\n{text}", flags=re.IGNORECASE)
    return f"<{tag}>\n{inside}\n</{tag}>"


def excerpt(text: str, characters: int = 80) -> str:
    """The opening words, on one line."""
    line = " ".join(text[: characters * 4].split())
    if len(line) <= characters and len(text) <= characters * 4:
        return line
    # Half a name looks like a whole one, so the cut falls between words where it can.
    return (line[:characters].rpartition(" ")[0] or line[: characters - 1]) + "…"
