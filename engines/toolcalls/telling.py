"""The lines of a command's output that tell how it went.

Only the two ends of a long output are read, and only the start of a long line.
"""

import re

from foldline.engines.toolcalls.facts import Action
from foldline.engines.toolcalls.programs import git_verbs

END_CHARACTERS = 30_000
END_LINES = 600
LINE_CHARACTERS = 240
MOST_REPORTS = 4

COLOUR = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# A task runner puts the task's name before each line.
LABEL = r"(?:\[[\w:./-]{1,40}\] |[@\w./-]{1,60} [\w:-]{1,30}: )?"
# A count opens its line or follows a runner's label; one in mid-sentence is a test's own logging.
TALLY = (
    LABEL
    + r"[ =#\u2139]{0,80}(?:(?:Tests?|Test Files|test result):?[^\d]{0,20})?"
    + r"(?:\d{1,9} \w{1,12}[,;| ]{1,4}){0,4}"
)
FAILED_TALLY = re.compile(
    TALLY + r"[1-9]\d{0,8} (?:tests? )?(?:fail(?:ed|ing|ures?)?|errors? in)\b"
    r"|[#\u2139] fail [1-9]|Found [1-9]\d{0,8} errors?(?! \(\d{1,9} fixed, 0)\b|FAILED \("
    r"|.{0,80}\b(?:Failures|Failed|0, Errors): {1,9}[1-9]"
)
PASSED_TALLY = re.compile(
    TALLY + r"(?:[1-9]\d{0,8} (?:tests? )?pass(?:ed|ing)?|0 failures)\b|OK(?: \(|$)"
    r"|[#\u2139] fail 0|.{0,80}\b(?:Failures|Failed): {1,9}0"
)
LINTER_TALLY = re.compile(r"Found \d{1,9} error")
PASSED_PACKAGE = re.compile(LABEL + r"ok[ \t]{1,9}\S{1,200}\t(?!.{0,40}no tests to run)")
FAILED_TEST = re.compile(LABEL + r"(?:(?:--- )?FAIL(?:ED)?\b.|\(fail\) |not ok \d)")
# Lines that programs print when they give up, and seldom otherwise.
GAVE_UP = re.compile(
    LABEL + r"(?:fatal: |panic: |error(?:\[\w{1,9}\])?: |npm (?:ERR!|error) |ERROR task failed"
    r"|Traceback \(most recent|make(?:\[\d\])?: \*\*\*|! \[(?:remote )?rejected\]|CONFLICT \("
    r"|ELIFECYCLE|\S{1,200}\.go:\d{1,9}:\d{1,9}: |\S{1,200}(?: -)? error(?: TS\d{1,9})?: "
    r"|(?:\[\w{4,5}\] )?BUILD FAIL|exit status [1-9]\d{0,2}$|Segmentation fault"
    r"|(?:Command|Process) (?:timed out|failed with (?:exit )?(?:code|status) [1-9])"
    r"|.{0,80}command not found)"
)
LOGGED_BY_TEST = re.compile(LABEL + r"\S{1,200}_test\.go:\d{1,9}: ")
PLACE = re.compile(r":\d{1,9}:\d|\(\d{1,9},\d")  # a line and a column
EXCEPTION = re.compile(r"(?:E {1,9})?[\w.]{0,60}(?:Error|Exception)\b")
TROUBLE = re.compile(
    r"\b(?:errors?|fail(?:ed|ure|s)?|cannot|can't|unable|denied|not found|no such|invalid|unknown"
    r"|could not|timed out|undefined|refused|nothing to commit)\b",
    re.IGNORECASE,
)
SUCCESS = re.compile(LABEL + r"(?:(?:--- )?PASS|ok\b|\(pass\)|[✓✔√]|=== (?:RUN|PAUSE|CONT)|\? )")
PASSED_WORD = re.compile(r"\bPASS(?:ED)?\b|\.\.\. ok$|\b0 (?:fail|error)|\b\d{1,9} pass")
COMMIT = re.compile(r"\[[^\]]{1,200} [0-9a-f]{7,40}\] ")
PUSH = re.compile(
    r"[-+*!]? ?(?:[0-9a-f]{7,40}\.{2,3}[0-9a-f]{7,40}|\[new \w{1,9}\]|\[deleted\]"
    r"|\[(?:remote )?rejected\]) |Everything up"
)
ADDRESS = re.compile(r"https?://\S{1,220}$")


def lines_of(output: str) -> list[str]:
    """The lines that are read, without colours or blank ones."""
    if len(output) > 2 * END_CHARACTERS:
        ending = output[-END_CHARACTERS:].partition("\n")[2]
        output = output[:END_CHARACTERS] + "\n" + ending
    lines = list(filter(None, map(str.strip, COLOUR.sub("", output).splitlines())))
    del lines[END_LINES:-END_LINES]
    return [
        line if len(line) <= LINE_CHARACTERS else line[:LINE_CHARACTERS] + "…" for line in lines
    ]


def failed_tests(lines: list[str]) -> str:
    """The first test that failed, how many did, and why, as far as the output says."""
    verdicts = _possible_verdicts(lines)
    test = _first(FAILED_TEST, verdicts)
    tally = _first(FAILED_TALLY, verdicts[::-1])
    if not test and not tally:
        return ""
    if test.endswith("[build failed]"):
        return _giving_up(lines) or test
    if not test:
        return _joined(_giving_up(lines), tally)
    if not tally:
        others = {line for line in verdicts if "--- FAIL" in line} - {test}
        tally = f"and {len(others)} more" if others else ""
    return _joined(test, tally, _reason(test, lines))


def tests_passed(lines: list[str], failed: bool, clean_exit: bool) -> bool | None:
    """What a test run shows. `clean_exit` says that the runner itself is known to have given 0."""
    if failed_tests(_without_linters(lines)):
        return False
    if failed:
        return None  # a missing runner, or a later command on the same line
    if _first(PASSED_TALLY, lines) or _first(PASSED_PACKAGE, lines):
        return True
    ran_none = any("no test" in line.lower() for line in lines)
    return True if clean_exit and not ran_none else None


def passed_afterwards(lines: list[str]) -> str:
    """The tally of tests that all passed after the last sign of a failure, such as a linter's."""
    signs = [at for at, line in enumerate(lines) if GAVE_UP.match(line) or LINTER_TALLY.match(line)]
    if not signs or failed_tests(_without_linters(lines)):
        return ""
    later = lines[signs[-1] + 1 :]
    return sign_of_success(later) if tests_passed(later, failed=False, clean_exit=False) else ""


def sign_of_failure(lines: list[str]) -> str:
    """A line that shows a failure whatever the exit status was."""
    if tests := failed_tests(lines):
        return tests
    # Passing tests log errors on purpose, so only what follows their tally counts.
    passed = [at for at, line in enumerate(lines) if PASSED_TALLY.match(line)]
    later = lines[passed[-1] + 1 :] if passed else lines
    line = _giving_up(later)
    if line.startswith("Traceback"):
        return _first(EXCEPTION, later[::-1]) or line
    return line


def cause_of_failure(lines: list[str]) -> str:
    """The best line for a command that is known to have failed. It never reports a success."""
    if sign := sign_of_failure(lines):
        return sign
    others = [line for line in lines if not SUCCESS.match(line) and not PASSED_WORD.search(line)]
    troubled = next(filter(TROUBLE.search, others), "")
    return _first(EXCEPTION, others[::-1]) or troubled or "".join(others[-1:])


def published(action: Action, lines: list[str]) -> list[str]:
    """What commits, pushes and new issues or pull requests printed about themselves."""
    verbs = set(git_verbs(action.programs))
    found: list[str] = []
    if verbs & {"commit", "cherry-pick", "revert", "merge", "rebase"}:
        found += filter(COMMIT.match, lines)
    if "push" in verbs:
        found += [line for line in lines if PUSH.match(line) and "-> origin/" not in line]
    if any(words[0] == "gh" for words in action.programs):
        found += filter(ADDRESS.match, lines)
    reports = [" ".join(line.split()) for line in found[:MOST_REPORTS]]
    if len(found) > MOST_REPORTS:
        reports.append(f"and {len(found) - MOST_REPORTS} more")
    return reports


def sign_of_success(lines: list[str]) -> str:
    """A test runner's tally, the output if it is one line, or a count of Go's `ok` lines."""
    verdicts = _possible_verdicts(lines)
    if tally := _first(PASSED_TALLY, verdicts[::-1]):
        return tally.strip("= ")
    if len(lines) == 1:
        return lines[0]
    packages = sum(1 for line in verdicts if PASSED_PACKAGE.match(line))
    return f"packages ok: {packages}" if packages else ""


def _without_linters(lines: list[str]) -> list[str]:
    return [line for line in lines if not LINTER_TALLY.match(line)]


def _giving_up(lines: list[str]) -> str:
    """The first line with which a program gave up, and how many more there are."""
    found = list(dict.fromkeys(filter(GAVE_UP.match, lines)))
    if not found:
        return ""
    first = found[0]
    at = lines.index(first)
    # Git's last word is general, and follows the cause.
    follows_cause = first.startswith("fatal: ") and at > 0 and TROUBLE.search(lines[at - 1])
    cause = lines[at - 1] if follows_cause else ""
    # A task runner's last words repeat the failure, so only findings with a place are counted.
    more = sum(1 for line in found[1:] if PLACE.search(line))
    return _joined(cause, first, f"and {more} more" if more else "")


def _reason(test: str, lines: list[str]) -> str:
    """Go prints why a test failed on the line after its name or, with `-v`, on the line before."""
    at = lines.index(test)
    neighbours = lines[at + 1 : at + 2] + lines[max(at - 1, 0) : at]
    return _first(LOGGED_BY_TEST, neighbours) or _first(GAVE_UP, neighbours[:1])


def _joined(*pieces: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, pieces)))


def _possible_verdicts(lines: list[str]) -> list[str]:
    """Every verdict on tests holds one of a few words, which are quicker to find than a pattern."""
    verdicts = []
    for line in lines:
        lowered = line.lower()
        if "fail" in lowered or "pass" in lowered or "error" in lowered or "ok" in lowered:
            verdicts.append(line)
    return verdicts


def _first(pattern: re.Pattern[str], lines: list[str]) -> str:
    return next(filter(pattern.match, lines), "")
