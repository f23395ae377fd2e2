"""Test runs: which commands are one, and how they ended. None: the output does not say."""

import re

from foldline.engines.toolcalls.actions import Action, Outcome
from foldline.engines.toolcalls.shell import HEREDOC, SCANNED_CHARACTERS

QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
RUNNER = re.compile(
    r"(?<![\w.-])(?:pytest|unittest|tox|jest|vitest|mocha|rspec|phpunit|ctest|nextest"
    r"|(?:go|cargo|npm|pnpm|yarn|bun|deno|node|mise|make|just|dotnet|mvnw?|gradlew?|swift|mix"
    r"|rake|bazel|playwright|manage\.py)(?: [^\s;|&]+){0,3}? (?:--)?test)(?![\w./-])"
)
INSTALLER = re.compile(r"\b(?:install|add|which|echo)\b[^;|&\n]*")
MASKING = re.compile(r"[;|\n]|&\s*$")
COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
# A count opens its line or follows a runner's label; one in mid-sentence is a test's own logging.
TALLY = r"^[\s=#\u2139]{0,80}(?:(?:Tests?|Test Files|Test Suites|test result):?[^\d\n]{0,20})?"
COUNTS = r"(?:\d{1,9} \w+[,;|\s]{1,4}){0,4}"
FAILED = re.compile(
    rf"{TALLY}{COUNTS}[1-9]\d* (?:tests? )?(?:fail(?:ed|ing|ures?)?|errors? in)\b"
    r"|^(?:--- )?FAIL(?:ED|URES)?\b|^[#\u2139] fail [1-9]|\b(?:Failures|Failed|0, Errors): +[1-9]",
    re.MULTILINE,
)
PASSED = re.compile(
    rf"{TALLY}{COUNTS}(?:[1-9]\d* (?:tests? )?pass(?:ed|ing)?|0 failures)\b"
    r"|^ok[ \t]+\S+\t(?!.*no tests to run)|^OK(?: \(|$)|^[#\u2139] fail 0"
    r"|\b(?:Failures|Failed): +0",
    re.MULTILINE,
)
ONE_FAILED = re.compile(r"\bFAIL(?:ED)?\b|\(fail\)|[✗✕×]|\bnot ok\b")
ONE_PASSED = re.compile(r"\bPASS(?:ED)?\b|\(pass\)|[✓✔]|^ok\b|\.\.\. ok$")


def runs_tests(action: Action) -> bool:
    return action.kind == "shell" and bool(RUNNER.search(INSTALLER.sub("", _bare(action.command))))


def run_passed(command: str, outcome: Outcome) -> bool | None:
    output = plain(outcome.output)
    if FAILED.search(output):
        return False
    if outcome.failed:
        return None  # a missing runner, or a later command on the same line
    unmasked = outcome.exit_status == 0 and not MASKING.search(_bare(command))
    ran = PASSED.search(output) or (unmasked and "no test" not in output.lower())
    return True if ran else None


def one_passed(name: str, output: str) -> bool | None:
    """What a run's output says of one test, file or package."""
    whole = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    lines = [line for line in plain(output).splitlines() if name in line and whole.search(line)]
    if any(map(ONE_FAILED.search, lines)):
        return False
    return True if any(map(ONE_PASSED.search, lines)) else None


def plain(output: str) -> str:
    return COLOUR.sub("", output)


def _bare(command: str) -> str:
    return QUOTED.sub("''", HEREDOC.sub("", command[:SCANNED_CHARACTERS])).strip()
