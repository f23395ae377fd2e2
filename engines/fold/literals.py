"""Reading a claim: the quotes, paths, figures and outcomes in it that the log can check.

A literal is `firm` if the claim surely asserts it. Only a firm one can cost a claim its place.
"""

import re
from typing import NamedTuple

from foldline.engines.fold.carriers import Claim
from foldline.engines.fold.spelling import FIGURE

CHECKED_CHARACTERS = 2000
LONGEST_PATH = 300
QUOTE = re.compile(r'`([^`]+)`|"([^"]+)"|“([^“”]+)”')
PATH = re.compile(r"(?:[A-Za-z]:)?[\w.@~+\\/-]*[\w\]]\.[A-Za-z]\w{0,7}(?::\d+(?:[-–:,]\d+)*)?")
STEP = re.compile(r"(?:m|step ?)\d+")
# These say where to look, so their numbers are no figures that the log must show.
PLACE = re.compile(r"\b(?:steps?|lines?) \d{1,9}(?:(?:[-–]| to | and )\d{1,9})?", re.IGNORECASE)
# Words with which a claim may name something that is not so, or not yet, or no longer.
HEDGE = re.compile(
    r"\b(?:not|no|never|if|when|unless|until|should|must|will|would|could|may|might|before|earlier"
    r"|initially|previously|except|but|without|instead|sometimes|flaky|intermittent\w*|needs?"
    r"|missing|absent|gone|propos\w+|suggest\w+|plan\w*|want\w*|expect\w*"
    r"|recommend\w*|to (?:set|change|use|raise|lower))\b|n't",
    re.IGNORECASE,
)
# What somebody said of the tests was said, however they turn out.
HEARSAY = re.compile(r"\b(?:reported|reports|said|says|claimed|claims|according)\b", re.IGNORECASE)
REMOVAL = re.compile(r"\b(?:delet|remov|renam|mov|fail|tri(?:ed|es))\w*", re.IGNORECASE)
NO_FAILURES = re.compile(r"\b(?:0|no|zero|without) (?:tests? )?fail\w*", re.IGNORECASE)
# Not "latest", a "test account" or a file under tests/.
TESTS = re.compile(
    r"(?i:(?<![a-z])(?:py|vi|unit|doc|nex|c)?test"
    r"(?! (?!pass|fail|succe|is|was|has|now|still|run|suite|case|for|in|of|that)[a-z])(?!s?/)"
    r"|\bspecs?\b|\bsuite\b)|(?<=[a-z])Test"
)
NAMES_TESTS = re.compile(rf"{TESTS.pattern}|\btest")
ALL_TESTS = re.compile(
    r"(?:^|\b(?:all(?: \d+)?|the) )(?:(?:unit|full|whole|entire|existing) )?"
    r"(?:tests|(?:test )?suite) (?:(?:now|still|all|is|are) )?(?:pass|green|succe|fail)"
    r"|\bpass(?:es|ed) (?:its|the|all) (?:unit )?tests\b",
    re.IGNORECASE,
)
# "The test passes a flag" tells of no outcome.
PASSES = re.compile(
    r"\b(?:pass(?:es|ed|ing)?|succeed(?:s|ed)?|green)\b"
    r"(?! (?:an?|the|its)\b(?! (?:\w{1,20} )?tests\b))",
    re.IGNORECASE,
)
FAILS = re.compile(r"\bfail(?:s|ed|ing)?\b", re.IGNORECASE)
EXITED = re.compile(
    r"`([^`]+)` (?:exit(?:s|ed)|returned exit)(?: with)?(?: exit)?(?: code| status)? (\d+)"
)
OUTCOME_WORDS = frozenset(["pass", "passed", "fail", "failed", "true", "false", "yes", "no"])


class TestResult(NamedTuple):
    target: str  # the command or test that the claim names, if it names one
    passed: bool
    firm: bool
    general: bool  # it is about "the tests", and not about some of them
    past: bool  # it tells what a run did, and not how the tests stand


class Literals(NamedTuple):
    quotes: list[str]
    paths: list[str]
    names: list[str]  # bare words that may be a file's name, such as `pool.py` or `Node.js`
    values: list[str]
    exit: tuple[str, str] | None  # a command and its status
    test: TestResult | None
    tells_outcome: bool  # it says that something succeeded, failed or exited
    firm: bool  # of the quotes, paths and exit status


def literals_of(claim: Claim) -> Literals:
    text = claim.proposition[:CHECKED_CHARACTERS]
    exited = EXITED.search(text)
    # Writers move their own punctuation inside quotation marks.
    quoted = [
        code.strip() or (said + curly).strip().rstrip(",.")
        for code, said, curly in QUOTE.findall(text)
    ]
    prose = PLACE.sub(" ", QUOTE.sub(" ", EXITED.sub(" ", text)))
    words = [word.strip("()[],;:.!?'").removesuffix("'s") for word in prose.split()]
    named = [word for word in words if is_path(word)]
    references = [ref.strip()[:CHECKED_CHARACTERS] for ref in claim.evidence_refs]
    references = [ref for ref in references if ref and not STEP.fullmatch(ref)]

    paths = [path for path in quoted + named if "/" in path and is_path(path)]
    paths += filter(is_path, references)
    values = FIGURE.findall(" ".join(word for word in words if word not in named))
    values += (ref for ref in references if not is_path(ref))
    test = _test_result(claim, quoted)
    value = (claim.value or "").strip()[:CHECKED_CHARACTERS]
    if value and not (test and value.lower() in OUTCOME_WORDS):
        values.append(value)
    return Literals(
        quotes=[quote for quote in dict.fromkeys(quoted) if quote and quote not in paths],
        paths=list(dict.fromkeys(paths)),
        names=[name for name in quoted + named if is_path(name) and name not in paths],
        values=list(dict.fromkeys(values)),
        exit=(exited[1], exited[2]) if exited else None,
        test=test,
        tells_outcome=bool(exited or PASSES.search(prose) or FAILS.search(prose)),
        firm=not HEDGE.search(prose) and not REMOVAL.search(prose),
    )


def _test_result(claim: Claim, quoted: list[str]) -> TestResult | None:
    prose = PLACE.sub(" ", QUOTE.sub(" ", claim.proposition[:CHECKED_CHARACTERS]))
    if (claim.value or "").lower() in OUTCOME_WORDS:
        prose += f" {claim.value}"
    none_failed = NO_FAILURES.search(prose)
    prose = NO_FAILURES.sub("pass", prose)
    passes = PASSES.search(prose)
    fails = FAILS.search(prose)
    target = next(filter(NAMES_TESTS.search, quoted), "")
    if not (target or TESTS.search(prose)) or not (passes or fails):
        return None
    general = bool(none_failed or ALL_TESTS.search(prose))
    # "3 tests pass" and "the login test passes" can be true of a run that fails.
    firm = bool(fails or general or (target and not FIGURE.search(prose)))
    if HEDGE.search(prose) or HEARSAY.search(prose) or (passes and fails):
        firm = False
    past = any(word and word[0].endswith("ed") for word in (passes, fails))
    return TestResult(target, not fails, firm, general, past)


def is_path(text: str) -> bool:
    return len(text) < LONGEST_PATH and PATH.fullmatch(text) is not None
