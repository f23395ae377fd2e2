"""Which lines stay when the record must shrink.

The user's words come first, then rules. Of these, short ones outlast long ones, and the first and
the newest outlast the rest. They leave a share of the room to the other lines, which give way by
age and by claim: a reply outlasts a remark of the same age, and a remark outlasts a deed.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from foldline.engines.core.refs import Ref
from foldline.engines.digest.lines import Claim, Line
from foldline.engines.digest.quoting import shortened
from foldline.engines.digest.scope import Scope

WORDS_SHARE = 0.8
SHORT_TOKENS = 250  # what each of the user's messages gets before any gets more
GAP_TOKENS = 6  # the mark of what is left out next to a line
LIFETIMES = {Claim.LOOK: 1, Claim.DEED: 2, Claim.REMARK: 8, Claim.REPLY: 40, Claim.ASKED: 400}
REPORT_AGING = 3  # the agent has told the user what mattered in a report
NEWBORN_AGE = 10  # messages
LONG_TOKENS = 1000  # a line of this size ages twice as fast


class Budget(NamedTuple):
    tokens: int  # for the whole record
    work: int  # for the lines that claim less than rules do


def is_work(line: Line) -> bool:
    return line.claim < Claim.RULES and not line.block


def work_tokens(lines: Iterable[Line]) -> int:
    return sum(line.tokens for line in lines if is_work(line))


def contenders(lines: list[Line], budget: Budget) -> list[Line]:
    """The lines, less most of those behind more of their own claim than could ever fit.

    This keeps the choice quick in a very long session. The ends of each stretch remain, so that
    they can mark what is left out.
    """
    room = dict.fromkeys((Claim.LOOK, Claim.DEED, Claim.REMARK), 2 * min(budget))
    found: list[Line] = []
    passed = 0
    for line in reversed(lines):
        if room.get(line.claim, 1) <= 0:
            passed += 1
            if passed > 2:
                found[-1] = line
                continue
        else:
            passed = 0
            if line.claim in room and not line.repeated:
                room[line.claim] -= min(line.tokens, SHORT_TOKENS) + GAP_TOKENS
        found.append(line)
    return found[::-1]


def choose(lines: list[Line], scope: Scope, budget: Budget) -> list[Line | int]:
    """Each line as it stays, perhaps shortened. A line that is left out becomes its position."""
    choice = _Choice(scope, budget.tokens)
    words = [line for line in lines if line.claim == Claim.WORDS]
    between = sorted(words[1:-1], key=lambda line: (line.tokens > SHORT_TOKENS, -line.position))
    words = list(dict.fromkeys([*words[-1:], *words[:1], *between]))
    rules = [line for line in reversed(lines) if line.claim == Claim.RULES]
    rules.sort(key=lambda line: line.tag == "tool-text")
    lesser = [line for line in lines if line.claim < Claim.RULES]
    lesser.sort(key=lambda line: _age(line, scope))

    choice.spare = int(budget.tokens * (1 - WORDS_SHARE))
    choice.take_words(words, rules)
    choice.spare = 0
    choice.take_lesser(lesser, budget.work)
    choice.take_words(words, rules)
    return [choice.kept.get(line, line.position) for line in lines]


def cut_to(line: Line, tokens: int, scope: Scope) -> Line:
    if line.tokens <= tokens or line.real or not (line.tag or line.block):
        return line
    ref = str(Ref("b", line.block)) if line.block and scope.refs else scope.ref(line.position)
    frame = replace(line, text="").tokens
    return replace(line, text=shortened(line.text, max(tokens - frame, SHORT_TOKENS // 2), ref))


def _age(line: Line, scope: Scope) -> float:
    age = scope.cut - line.position + NEWBORN_AGE
    if line.claim == Claim.REPLY and line.tag == "tool-text":
        age *= REPORT_AGING
    return age * (1 + line.tokens / LONG_TOKENS) / LIFETIMES[line.claim]


class _Choice:
    def __init__(self, scope: Scope, tokens: int) -> None:
        self.kept: dict[Line, Line] = {}
        self.spare = 0  # room that must stay free for now
        self._scope = scope
        self._room = tokens

    def take_words(self, words: list[Line], rules: list[Line]) -> None:
        for line in words:
            if self._room - self.spare < GAP_TOKENS:
                return
            if line not in self.kept:
                self._take(line, SHORT_TOKENS)
        for line in (*words, *rules):
            if self.kept.get(line) is not line:
                self._take_what_fits(line, self._room)

    def take_lesser(self, lines: list[Line], tokens: int) -> None:
        floor = self._room - tokens
        closed: set[Claim] = set()  # an old step must not outlast the newer one that undid it
        carried = {block.number for block in self._scope.carried}
        for line in lines:
            if line.block:
                if line.block not in carried:  # it is the checkpoint
                    self._take_replies(lines, self._room - max(floor, 0))
                before = self._room
                self._take(line, line.tokens)
                floor -= before - self._room
            elif line.claim in closed or line in self.kept:
                continue
            elif line.tokens + GAP_TOKENS <= self._room - max(floor, 0):
                self._take(line, line.tokens)
            elif line.tokens > SHORT_TOKENS:
                self._take_what_fits(line, (self._room - max(floor, 0)) // 2)
            else:
                closed.add(line.claim)

    def _take_replies(self, lines: list[Line], tokens: int) -> None:
        """Take the agent's remaining replies out of turn, if all of them fit."""
        said = [
            line for line in lines if line.claim >= Claim.REPLY and line.tag.startswith("agent")
        ]
        replies = [line for line in said if line not in self.kept]
        if sum(line.tokens + GAP_TOKENS for line in replies) <= tokens:
            for line in replies:
                self._take(line, line.tokens)

    def _take_what_fits(self, line: Line, most: int) -> None:
        held = self.kept[line].tokens if line in self.kept else 0
        room = min(self._room - self.spare - GAP_TOKENS, most) + held
        if room >= min(line.tokens, max(SHORT_TOKENS, 2 * held)):
            self._take(line, room)

    def _take(self, line: Line, tokens: int) -> None:
        version = cut_to(line, tokens, self._scope)
        earlier = self.kept.get(line)
        price = version.tokens - earlier.tokens if earlier else version.tokens + GAP_TOKENS
        if price <= self._room - self.spare:
            self.kept[line] = version
            self._room -= price
