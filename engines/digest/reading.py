"""One pass over a branch, carried from turn to turn, that turns each message into lines.

Whatever was said is kept as it was said. The model's reasoning is not: it was never addressed to
anyone, and providers drop it themselves.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from foldline.engines.core.branch import Branch
from foldline.engines.core.exchanges import reply_before
from foldline.engines.core.message import Message, Part
from foldline.engines.core.scan import Scan
from foldline.engines.digest.deeds import RESULT_TOKENS, call_of, line_of
from foldline.engines.digest.files import Files
from foldline.engines.digest.lines import Claim, Line
from foldline.engines.digest.names import Names
from foldline.engines.digest.quoting import tagged
from foldline.engines.digest.results import abridged
from foldline.engines.digest.standing import Standing
from foldline.engines.toolcalls.facts import Action, Said, SaidKind, Use
from foldline.engines.toolcalls.paths import is_rules_file
from foldline.engines.toolcalls.speech import said_in
from foldline.engines.toolcalls.uses import Reader, use_in_text

WORKING_MESSAGES = 300  # the working set is drawn from this many of the newest
KEPT_TASK_LISTS = 100
UNKNOWN_CALL = Part("call", name="tool")
QUESTION_CHARACTERS = 1500  # at the end of a reply
ANSWER_CHARACTERS = 400
CHOICE_CHARACTERS = 80
CHOICE = re.compile(
    r"\b(?:first|second|third|fourth|fifth|option|plan|[1-9])\b|第.[个种]|方案|计划", re.IGNORECASE
)
LIST_ITEM = re.compile(r"^[ #*]{0,6}(?:Step |Option )?(?:\d{1,2}[.):、]|- \[[ x]\])", re.MULTILINE)
PLAN_HEADING = re.compile(
    r"(?:\bplan|计划)\**[:\uff1a]|^[#* ]{1,6}plan\b", re.IGNORECASE | re.MULTILINE
)
LEAST_STEPS = 3

QUOTED: dict[SaidKind, tuple[Claim, str]] = {
    "user": (Claim.WORDS, "user-said"),
    "answer": (Claim.WORDS, "user-said"),
    "question": (Claim.REPLY, "agent-said"),
    "reply": (Claim.REPLY, "agent-said"),
    "plan": (Claim.REPLY, "agent-plan"),
    "report": (Claim.REPLY, "tool-text"),
    "rules": (Claim.RULES, "client-said"),
    "reminder": (Claim.RULES, "client-said"),
    "result": (Claim.DEED, "tool-text"),
}


class Reading(Scan):
    def __init__(self) -> None:
        self.files = Files()
        self.names = Names()
        self.task_lists: deque[Line] = deque(maxlen=KEPT_TASK_LISTS)
        self._lines: list[list[Line]] = []  # by position
        self._standing = Standing()
        self._reader = Reader()
        self._jobs: dict[str, int] = {}  # where each background job began
        self._calls: dict[str, Part] = {}  # those of the newest reply, by id
        self._reply: list[Line] = []  # what it said

    def lines(self, start: int, stop: int) -> Iterator[Line]:
        for lines in self._lines[start:stop]:
            yield from lines

    def running(self) -> list[Line]:
        """The background jobs that are not known to have ended."""
        return [
            Line(self._jobs[job], Claim.DEED, f"{job}: {call_of(action)}")
            for job, action in self._reader.running.items()
            if job in self._jobs
        ]

    def read(self, branch: Branch, position: int) -> None:
        message = branch.messages[position]
        closely = position >= len(branch) - WORKING_MESSAGES
        if message.role == "assistant":
            if branch.starts_unit(position):
                self._calls = {}
                self._reply = []
            lines = self._spoken(message, position)
        elif message.role == "system":
            lines = [Line(position, Claim.WORDS, message.prose, real=True)]
            self._standing.remind(lines[0])
        else:
            lines = self._results(message, position, closely)
            if len(message.parts) > len(message.results):
                lines += self._heard(branch, position, closely)
        self._lines.append(lines)

    def reread(self, branch: Branch, position: int) -> bool:
        """Clients move their reminders from one prompt to the next, which needs no new reading."""
        message = branch.messages[position]
        said = said_in(message.prose, reply_before(branch, position))
        has_rules = any(piece.kind == "rules" for piece in said)
        had_rules = any(line.claim == Claim.RULES and line.source for line in self._lines[position])
        if message.role != "user" or has_rules or had_rules or any(map(use_in_text, said)):
            return False
        # Its reminders are not the newest, so they must not take the place of later ones.
        lines = [_quote(piece, position) for piece in said if piece.kind in QUOTED]
        self._lines[position] = lines + _attachments(branch, position)
        return True

    def _spoken(self, message: Message, position: int) -> list[Line]:
        lines = []
        if prose := message.prose.strip():
            lines.append(Line(position, Claim.REPLY, prose, "agent-said"))
        self._reply += lines
        if message.calls:
            self._calls.update((call.call_id, call) for call in message.calls)
            self._rank_reply(Claim.REMARK)
        return lines

    def _heard(self, branch: Branch, position: int, closely: bool) -> list[Line]:
        """What a message to the agent holds beside the results of its calls."""
        message = branch.messages[position]
        reply = reply_before(branch, position)
        said = self._reader.hear(message.prose, reply)
        kinds = {piece.kind for piece in said}
        if "answer" in kinds or _answers(said, reply):
            self._rank_reply(Claim.ASKED)
        elif "result" in kinds and "user" not in kinds:
            self._rank_reply(Claim.REMARK)
        lines = []
        for piece in said:
            if use := use_in_text(piece):
                lines += self._use(use, position, closely)
            else:
                lines += self._quotes([piece], position, None)
        return lines + _attachments(branch, position)

    def _rank_reply(self, claim: Claim) -> None:
        """Words beside a call are a remark, unless they are a plan or the call asks the user."""
        for line in self._reply:
            line.claim = max(claim, Claim.REPLY) if _is_plan(line.text) else claim

    def _results(self, message: Message, position: int, closely: bool) -> list[Line]:
        lines: list[Line] = []
        for result in message.results:
            call = self._calls.get(result.call_id, UNKNOWN_CALL)
            for use in self._reader.read(call, result):
                lines += self._use(use, position, closely)
        return lines

    def _use(self, use: Use, position: int, closely: bool) -> list[Line]:
        if closely:
            self.files.follow(use, position)
        if use.outcome.status == "running":
            self._jobs.setdefault(use.outcome.job, position)
        elif use.action.command:
            # The same command has now run to its end, so nobody waits for an earlier run.
            for job, action in self._reader.running.items():
                if action.command == use.action.command:
                    self._jobs.pop(job, None)
        if not use.outcome.failed:
            self._standing.follow(use.action, position)
        quotes = self._quotes(use.said, position, use.action)
        deed = line_of(use, position)
        if deed is None:
            return quotes
        if not quotes and _prints_rules(use):
            # Rules among other output: nothing tells which is which, so it all stays as output.
            deed = Line(
                position, Claim.REPLY, use.outcome.output, "tool-text", "", call_of(use.action)
            )
            self._standing.remind(deed)
        in_call = [line for line in quotes if line.tag.startswith("agent")]
        in_result = [line for line in quotes if not line.tag.startswith("agent")]
        if any(piece.kind == "answer" for piece in use.said):
            self._rank_reply(Claim.ASKED)
            return _with_questions(in_call, in_result)
        if use.outcome.status == "refused" or use.action.kind == "plan":
            deed.claim = Claim.WORDS  # it tells what the user allowed
        return [*in_call, deed, *in_result]

    def _quotes(self, said: Iterable[Said], position: int, call: Action | None) -> list[Line]:
        lines = []
        for piece in said:
            if piece.kind == "tasks":
                self.task_lists.append(Line(position, Claim.REPLY, piece.text, "agent-plan"))
            if piece.kind not in QUOTED or not piece.text.strip():
                continue
            line = _quote(piece, position)
            if call and piece.kind == "rules":
                line.tag = "tool-text"
            elif call and piece.kind == "reminder":
                line.source = "in a tool's result"
            if piece.kind == "rules" and piece.source:
                if not self._standing.load(line, partial=bool(call and call.partial)):
                    continue
            elif line.claim == Claim.RULES:
                self._standing.remind(line)
            lines.append(line)
        return lines


def _answers(said: Iterable[Said], reply: str) -> bool:
    """Whether the user's words are so few that they need the question in the reply before them."""
    words = "".join(piece.text for piece in said if piece.kind == "user")
    if len(words) <= CHOICE_CHARACTERS and CHOICE.search(words) and LIST_ITEM.search(reply):
        return True
    asks = any(mark in reply[-QUESTION_CHARACTERS:] for mark in "?\uff1f")
    return asks and 0 < len(words) <= ANSWER_CHARACTERS


def _is_plan(text: str) -> bool:
    return bool(PLAN_HEADING.search(text)) or len(LIST_ITEM.findall(text)) >= LEAST_STEPS


def _prints_rules(use: Use) -> bool:
    printed = use.outcome.status == "ok" and not use.said and bool(use.outcome.output)
    return printed and any(map(is_rules_file, use.action.reads))


def _with_questions(questions: list[Line], heard: list[Line]) -> list[Line]:
    """An answer means nothing without its question, so the two stay or go together."""
    answers = [line for line in heard if line.tag == "user-said"]
    unplaced = []
    for question in questions:
        answer = next((a for a in answers if a.source and question.text.startswith(a.source)), None)
        if answer is None or answer.lead:
            unplaced.append(tagged(question.tag, question.text))
        else:
            answer.lead = tagged(question.tag, question.text)
    for answer in answers:
        if answer.lead:
            answer.source = ""
    if not answers:
        return [*questions, *heard]
    answers[0].lead = "\n".join(filter(None, [*unplaced, answers[0].lead]))
    for answer in answers:
        answer.measure()
    return heard


def _quote(piece: Said, position: int) -> Line:
    claim, tag = QUOTED[piece.kind]
    text = piece.text.strip()
    source = piece.source if piece.kind in ("rules", "report", "result", "answer") else ""
    if piece.kind == "reminder" and piece.source == "mid-turn":
        claim = Claim.WORDS  # it says that it is the user's, but any tool could print that
    elif piece.kind == "result":
        text = abridged(text, RESULT_TOKENS)
    return Line(position, claim, text, tag, source)


def _attachments(branch: Branch, position: int) -> list[Line]:
    """An image or a file leaves a mark, by whose ref the model can see it again."""
    message = branch.messages[position]
    marks = [
        f"[image {branch.ref(position, index)}]" if part.kind == "image" else "[attachment]"
        for index, part in enumerate(message.parts)
        if part.kind in ("image", "other")
    ]
    if not marks:
        return []
    beside_words = message.role == "user" and message.prose.strip()
    return [Line(position, Claim.REPLY if beside_words else Claim.DEED, " ".join(marks))]
