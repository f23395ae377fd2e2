"""Grounding claims: the paths, quotes, values and outcomes in them that the log can check."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from foldline.engines.fold.carriers import (
    CarrierEdit,
    CarrierRecord,
    Check,
    Claim,
    Grounding,
    Verdict,
)
from foldline.engines.fold.grounder import Grounder, overall

CHECKED_CHARACTERS = 2000
QUOTE = re.compile(r'`([^`]+)`|"([^"]+)"|“([^”]+)”')
PATH = re.compile(r"(?:[A-Za-z]:)?[\w.@~+\\/-]*[\w\]]\.[A-Za-z]\w{0,7}(?::\d+(?:[-–:,]\d+)*)?")
NUMBER = re.compile(r"(?<![\w.,])\d+(?:[.,]\d+)*(?!\w)")
ABSENCE = re.compile(
    r"\b(?:no|not|never|missing|absent|delet\w+|remov\w+|renam\w+|mov(?:ed|es)|gone|will|should"
    r"|must|needs?)\b|n't",
    re.IGNORECASE,
)
HEDGE = re.compile(
    r"\b(?:not|no|never|if|when|unless|until|should|must|will|would|may|might|before|earlier"
    r"|initially|previously|except|but)\b|n't",
    re.IGNORECASE,
)
NO_FAILURES = re.compile(r"\b(?:0|no|zero|without) (?:tests? )?fail\w*", re.IGNORECASE)
# Not "latest", a "test account" or a file under tests/.
TESTS = re.compile(
    r"(?i:(?<![a-z])(?:py|vi|unit|doc|nex|c)?test"
    r"(?! (?!pass|fail|succe|is|was|has|now|still|run|suite|case|for|in|of|that)[a-z])(?!s?/)"
    r"|\bspecs?\b|\bsuite\b)|(?<=[a-z])Test"
)
NAMES_TESTS = re.compile(rf"{TESTS.pattern}|\btest")
ELISION = re.compile(r"\((?:\.\.\.|…)?\)|\.\.\.|…|\*|<[\w -]{1,30}>")
DOTTED = re.compile(r"[A-Za-z_]\w*(?:(?:\.|::|#)[A-Za-z_]\w*)+")
PASSES = re.compile(r"\b(?:pass(?:es|ed|ing)?|succeed(?:s|ed)?|green)\b", re.IGNORECASE)
FAILS = re.compile(r"\bfail(?:s|ed|ing)?\b", re.IGNORECASE)
EXITED = re.compile(
    r"`([^`]+)` (?:exit(?:s|ed)|returned exit)(?: with)?(?: exit)?(?: code| status)? (\d+)"
)
OUTCOME_WORDS = frozenset(["pass", "passed", "fail", "failed", "true", "false", "yes", "no"])


class Literal(NamedTuple):
    check: Check
    firm: bool = True  # whether the claim surely asserts it; if not, it cannot refute the claim
    pieces: Sequence[str] | None = None  # of a quote; one must be absent to refute the claim


def ground_claim(
    grounder: Grounder, claim: Claim, subject: str, newest: int
) -> tuple[Claim, Grounding]:
    """The claim with its citations repaired. One that cites nothing dates from `newest`."""
    cited, verdicts = set(grounder.positions(claim.source_steps)), []
    steps = list(claim.source_steps)
    for literal in _literals(claim):
        result = grounder.check(literal.check, claim.source_steps)
        doubtful = result.verdict == "contradicted" and not _refutes(grounder, literal)
        verdicts.append("unknown" if doubtful else result.verdict)
        proves = result.verdict == "supported" and result.check_name in ("quote", "test_outcome")
        if proves and cited.isdisjoint(found := grounder.positions([result.step])):
            steps.append(result.step)
            cited.update(found)
    claim = replace(claim, source_steps=tuple(steps))
    since = max(cited, default=newest)
    return claim, _dated(grounder, claim, subject, Grounding(overall(verdicts), since))


def ground_subject(
    grounder: Grounder, edit: CarrierEdit, steps: Sequence[int], newest: int
) -> Grounding:
    """A file needs a write behind it. Other subjects are titles, which assert nothing."""
    verdict: Verdict = "unknown"
    if path := file_of(edit):
        verdict = grounder.check(Check("file_changed", path)).verdict
        seen = grounder.check(Check("path_seen", path), steps)
        if verdict == "unknown" and seen.verdict == "contradicted" and not seen.step:
            verdict = "contradicted"
    return Grounding(verdict, newest)


def recheck(
    grounder: Grounder, record: CarrierRecord, claim: Claim | None, grounding: Grounding
) -> Grounding:
    """What has happened since to a claim, or with none to the carrier's subject."""
    for literal in _literals(claim) if claim else ():
        if claim and literal.check.check_name == "test_outcome" and literal.firm:
            verdict = grounder.check(literal.check, claim.source_steps).verdict
            if verdict == "contradicted":
                return replace(grounding, verdict=verdict)
    return _dated(grounder, claim, file_of(record), grounding)


def file_of(carrier: CarrierEdit | CarrierRecord) -> str:
    subject = carrier.subject.strip()
    is_file = carrier.carrier_type == "external_object" and "://" not in subject
    return subject if is_file and len(subject.split()) == 1 and _is_file(subject) else ""


def paths_of(claim: Claim) -> list[str]:
    return [found.check.target for found in _literals(claim) if _is_path(found.check.target)]


def _dated(
    grounder: Grounder, claim: Claim | None, subject: str, grounding: Grounding
) -> Grounding:
    paths = [*filter(None, [subject]), *(paths_of(claim) if claim else ())]
    tested = claim is not None and _outcome(claim) is not None
    stale_step = grounder.later_write(paths, grounding.since, any_source=tested)
    return replace(grounding, stale_step=stale_step)


def _refutes(grounder: Grounder, literal: Literal) -> bool:
    """Whether a literal that the log contradicts takes its claim with it."""
    if not literal.firm or literal.pieces is None or literal.pieces == [literal.check.target]:
        return literal.firm
    results = (grounder.check(Check("quote", piece)) for piece in literal.pieces)
    return any(result.verdict == "contradicted" for result in results)


def _literals(claim: Claim) -> Iterator[Literal]:
    text = claim.proposition[:CHECKED_CHARACTERS]
    prose = QUOTE.sub(" ", text)
    absent = ABSENCE.search(prose) is not None
    if outcome := _outcome(claim):
        yield outcome
    if exited := EXITED.search(text):
        yield Literal(Check("command_ran", exited[1], exited[2]), not HEDGE.search(prose))
        prose = QUOTE.sub(" ", EXITED.sub(" ", text))
    # Writers move their own punctuation inside quotation marks.
    quotes = [
        code.strip() or "".join(said).strip().rstrip(",.") for code, *said in QUOTE.findall(text)
    ]
    words = [word.strip("()[],;:.!?'").removesuffix("'s") for word in prose.split()]
    bare = [word for word in words if "/" in word and _is_path(word)]
    for quote in filter(None, quotes + bare):
        is_file = "/" in quote and _is_path(quote)
        if is_file and not absent:
            yield Literal(Check("path_seen", quote))
        else:
            yield Literal(Check("quote", quote), not absent, _pieces(quote))
    for number in NUMBER.findall(" ".join(word for word in words if word not in bare)):
        yield Literal(Check("quote", number), firm=False)  # it may be a count or a sum
    value = (claim.value or "").strip()[:CHECKED_CHARACTERS]
    if value and not (outcome and value.lower() in OUTCOME_WORDS):
        yield Literal(Check("quote", value), value.lower() not in OUTCOME_WORDS)
    for ref in filter(None, map(str.strip, claim.evidence_refs)):
        if _is_path(ref) and not absent:
            yield Literal(Check("path_seen", ref))
        elif not re.fullmatch(r"(?:m|step ?)\d+", ref):
            yield Literal(Check("quote", ref[:CHECKED_CHARACTERS]), firm=False)


def _pieces(quote: str) -> list[str]:
    """`Pool.acquire()` and `waited … s` assert their pieces, and not that very spelling."""
    return [
        name
        for piece in map(str.strip, ELISION.split(quote))
        for name in (re.findall(r"\w+", piece) if DOTTED.fullmatch(piece) else [piece])
        if name
    ]


def _outcome(claim: Claim) -> Literal | None:
    text = claim.proposition[:CHECKED_CHARACTERS]
    stated = claim.value if (claim.value or "").lower() in OUTCOME_WORDS else ""
    prose = f"{QUOTE.sub(' ', text)} {stated}"
    clean = NO_FAILURES.sub("pass", prose)
    passes, fails = PASSES.search(clean), FAILS.search(clean)
    named = ["".join(groups) for groups in QUOTE.findall(text)]
    target = next(filter(NAMES_TESTS.search, named), "")
    if not ((target or TESTS.search(prose)) and (passes or fails)):
        return None
    if HEDGE.search(clean):
        return Literal(Check("test_outcome", target, "unclear"))
    # "3 tests pass" is true of a run that fails, and "the test passes a flag" is no outcome.
    some = passes and NUMBER.search(clean) and clean == prose and "all" not in prose.lower().split()
    verb = passes and re.match(r" (?:an?|the|its)\b", clean[passes.end() :])
    firm = not (some or verb or (passes and fails))
    return Literal(Check("test_outcome", target, "fail" if fails else "pass"), firm)


def _is_path(text: str) -> bool:
    return len(text) < 300 and PATH.fullmatch(text) is not None


def _is_file(text: str) -> bool:
    return "/" in text or _is_path(text)
