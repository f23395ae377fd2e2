"""Counting the steps of a regular expression, so that its growth shows without a clock.

`steps` runs Python's own parse of a pattern on a plain backtracking matcher, as `re` does in C.
A bounded repeat is cut to a few rounds: it multiplies the work by a constant, which on a short
text would look like growth.
"""

import random
import re
from re import _compiler, _parser

ALPHABET = " \n\taAz09_-./\\\"'`<>()[]{}#*|,:;=$é中"
REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
SPARE_ROUNDS = 2
MOST_STEPS = 60_000


class TooManySteps(Exception):
    pass


class Model:
    def __init__(self, pattern):
        self._tree = _parser.parse(pattern.pattern, pattern.flags)
        self._flags = pattern.flags
        self._bytes = isinstance(pattern.pattern, bytes)
        self._compiled = {}
        self._text = ""
        self._steps = 0

    def steps(self, text, anchored):
        """The work of one `match` or `fullmatch` if `anchored`, or else of finding every match."""
        self._text = self._encoded(text)
        self._steps = 0
        at = 0
        try:
            if anchored:
                any(end == len(self._text) for end in self._ends(self._tree.data, 0))
            while not anchored and at <= len(self._text):
                at = max(next(self._ends(self._tree.data, at), 0), at + 1)
        except TooManySteps:
            return None
        return self._steps

    def attacks(self):
        """Pairs of an opening and a piece to repeat, made to keep each unbounded repeat busy."""
        chance = random.Random(0)
        found = set()
        for opening, body in self._repeats(self._tree.data, "", chance):
            for piece in {self._sample(body, chance) for _ in range(12)} - {""}:
                found |= {(opening, piece), ("", opening + piece), ("", opening + piece + "\n")}
        return sorted(found)

    def _ends(self, items, at):
        """Every place at which a match of `items` from `at` can end, in the order of trying."""
        if not items:
            yield at
            return
        for middle in self._item_ends(items[0], at):
            yield from self._ends(items[1:], middle)

    def _item_ends(self, item, at):
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise TooManySteps
        kind, value = item[0].name, item[1]
        if kind in (*CHARACTERS, "AT"):
            if found := self._single(item).match(self._text, at):
                yield found.end()
        elif kind == "BRANCH":
            for choice in value[1]:
                yield from self._ends(choice.data, at)
        elif kind == "SUBPATTERN":
            yield from self._ends(value[-1].data, at)
        elif kind == "ATOMIC_GROUP":
            yield from _first(self._ends(value.data, at))
        elif kind in REPEATS:
            least, most, body = value
            least = min(least, SPARE_ROUNDS + 1)
            if most != _parser.MAXREPEAT:
                most = min(most, least + SPARE_ROUNDS)
            ends = self._rounds(body.data, at, least, most, kind == "MIN_REPEAT")
            yield from _first(ends) if kind == "POSSESSIVE_REPEAT" else ends
        elif kind in ("ASSERT", "ASSERT_NOT"):
            direction, body = value
            start = at if direction > 0 else at - body.getwidth()[0]
            holds = start >= 0 and bool(_first(self._ends(body.data, start)))
            if holds == (kind == "ASSERT"):
                yield at
        else:
            # A reference to a group is taken to fail, which makes for the most backtracking.
            assert kind in ("GROUPREF", "FAILURE"), f"{kind} is not modelled"

    def _rounds(self, body, at, least, most, lazy):
        if lazy and least <= 0:
            yield at
        for end in self._ends(body, at) if most else ():
            if end > at or least > 0:
                yield from self._rounds(body, end, least - 1, most - 1, lazy)
        if not lazy and least <= 0:
            yield at

    def _repeats(self, items, opening, chance):
        for item in items:
            if item[0].name in REPEATS and item[1][1] == _parser.MAXREPEAT:
                yield opening, item[1][2].data
            for inner in _inside(item):
                yield from self._repeats(inner.data, opening, chance)
            opening += self._sample([item], chance)

    def _sample(self, items, chance):
        text = ""
        for item in items:
            kind = item[0].name
            if kind in CHARACTERS:
                text += chance.choice(self._members(item))
            elif kind in REPEATS:
                text += self._sample(item[1][2].data, chance) * min(item[1][0], SPARE_ROUNDS + 1)
            elif _inside(item) and not kind.startswith("ASSERT"):
                text += self._sample(chance.choice(_inside(item)).data, chance)
        return text

    def _members(self, item):
        named = item[1] if item[0].name == "IN" else [item]
        candidates = ALPHABET
        for kind, value in named:
            if kind.name in ("LITERAL", "RANGE"):
                candidates += chr(value if kind.name == "LITERAL" else value[0])
        matches = self._single(item).match
        return [letter for letter in candidates if matches(self._encoded(letter))] or ["\0"]

    def _single(self, item):
        if id(item) not in self._compiled:
            alone = _parser.SubPattern(self._tree.state, [item])
            self._compiled[id(item)] = _compiler.compile(alone, self._flags)
        return self._compiled[id(item)]

    def _encoded(self, text):
        return text.encode("latin-1", "replace") if self._bytes else text


def _inside(item):
    kind, value = item[0].name, item[1]
    if kind == "BRANCH":
        return value[1]
    if kind in (*REPEATS, "SUBPATTERN", "ASSERT", "ASSERT_NOT"):
        return [value[-1]]
    return [value] if kind == "ATOMIC_GROUP" else []


def _first(ends):
    end = next(ends, None)
    return [] if end is None else [end]


def slow_input(pattern: re.Pattern, anchored=False):
    """An opening and a piece whose repetition makes the work grow faster than the text, if any."""
    model = Model(pattern)
    for opening, piece in model.attacks():
        counts = [model.steps(opening + piece * times + "\0", anchored) for times in (6, 10, 14)]
        if None in counts:
            return opening, piece
        # Linear work grows by the same amount each time, give or take the pattern's own period.
        if counts[2] - counts[1] > 1.15 * (counts[1] - counts[0]) + 2:
            longer = [
                model.steps(opening + piece * times + "\0", anchored) for times in (12, 24, 36)
            ]
            if None in longer or longer[2] - longer[1] > 1.15 * (longer[1] - longer[0]) + 2:
                return opening, piece
    return None
