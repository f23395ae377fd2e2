"""How a call ended.

- The client's own word comes first: a refusal, an error flag, a job, an exit status.
- Where the exit status is missing or masked, a command's output can still show that it failed.
- What a read or a search prints is somebody's text, and shows no failure by its content.
"""

import re

from foldline.engines.toolcalls import telling
from foldline.engines.toolcalls.facts import FILE_CHANGES, Action, Outcome
from foldline.engines.toolcalls.programs import subcommand
from foldline.engines.toolcalls.wrappers import EDGE, Unwrapped

# How clients that have no error flag begin the result of a tool that did not work.
TOOL_ERROR = re.compile(
    r"""error(?::| (?:executing|reading|calling|invoking))|\{ ?"error": ?["{]|could not find"""
    r"|file (?:does not exist|not found|has not been read|has been modified|content \()"
    r"|e(?:noent|isdir|acces)\b|no such file|permission (?:denied|to use|for this)|failed to "
    r"|\w{1,40} (?:verification )?failed(?::| for )|found \d{1,9} (?:occurrences|matches of)"
    r"|cancelled: parallel|you must read|no changes made|oldstring not found|mcp error"
    r"|request failed|command timed out|unsupported (?:custom tool )?call|an error occurred"
    r"|\w{1,20}:\w{1,20} hook ",
    re.IGNORECASE,
)
# How an unknown client may say that it did, or did not, change a file.
CHANGED = re.compile(r"success(?:ful)?(?:ly)?\b(?!\")|has been (?:updated|edited)", re.IGNORECASE)
NOT_CHANGED = re.compile(
    r'"(?:success|ok)": ?false|\b(?:not|no match\w*|blocked|read-only|unsuccessful)\b',
    re.IGNORECASE,
)
EMPTY_FIELD = re.compile(r'"\w{1,20}": ?(?:null|""|\[\]|0)|"(?:is_?)?[eE]rror": ?false')
SENTENCE_WORDS = 16
# These refusals say nothing beyond that they are one.
STOCK_REFUSALS = ("The user doesn't want to", "exec_command failed", "exec command", "patch ")
COMPLAINT = re.compile(r"fatal: |[\w()]{1,20}:.{0,240}(?:[Nn]o such file|not found|denied)")
# With these, an exit status of 1 is an answer: nothing matched, or the files differ.
ANSWER_BY_STATUS = ("grep", "egrep", "fgrep", "rg", "ag", "diff", "cmp", "pgrep", "which", "test")
GIT_ANSWERS_BY_STATUS = ("grep", "diff", "config", "check-ignore")


def outcome_of(action: Action, result: Unwrapped, flagged: bool) -> Outcome:
    """`flagged` says that the client marked the result as an error."""
    output = result.output
    code = result.exit_status
    if result.status == "refused":
        return Outcome("refused", line=_refusal(result))
    runs = action.kind in ("shell", "poll") and not result.from_agent
    if result.status == "running":
        line = telling.failed_tests(telling.lines_of(output)) if runs else ""
        return Outcome("running", output, line=line, job=result.job)
    failed = result.status == "failed" or flagged or bool(code) or _tool_error(action, result)
    if code == 1 and _is_answer(action, output):
        failed = False
    if not failed and not runs:
        return Outcome("ok", output, code, _receipt(action, output), result.job)
    lines = telling.lines_of(output)
    reports = telling.published(action, lines)
    partly = False
    if failed and output.startswith("exec_command failed for "):
        line = output.rpartition("`: ")[2][: telling.LINE_CHARACTERS]  # it repeats the command
    elif failed and action.command:
        line = _complaint(action, lines) or telling.cause_of_failure(lines)
    elif failed:
        line = telling.cause_of_failure(lines) if runs else "".join(lines[:1])
    elif code is None or action.masked:
        line = telling.sign_of_failure(lines)
        failed = bool(line)
        if failed and action.tests and (tally := telling.passed_afterwards(lines)):
            partly = True
            line = f"{line}; then {tally}"
    else:
        line = ""
    if not failed and not reports:
        line = telling.sign_of_success(lines)
    line = "; ".join(dict.fromkeys(filter(None, [*reports, line])))
    clean_exit = code == 0 and not action.masked
    passed = telling.tests_passed(lines, failed, clean_exit) if action.tests else None
    return Outcome("failed" if failed else "ok", output, code, line, result.job, passed, partly)


def _refusal(result: Unwrapped) -> str:
    """A refusal in an unknown wording is quoted, since it may hold the user's reason."""
    output = result.output
    if "abort" in output[:30] or "interrupted" in output[:30]:
        return "interrupted; it may have partly run"
    return "" if result.reason or output.startswith(STOCK_REFUSALS) else output[:EDGE]


def _tool_error(action: Action, result: Unwrapped) -> bool:
    output = result.output
    if action.command and action.only_looks and len(output) < EDGE:
        # A pipe hides the status of a reader that found no file, but not its complaint.
        lines = output.strip().split("\n")
        if all(map(COMPLAINT.match, lines)) and lines[0].startswith(_speakers(action)):
            return True
    if result.exit_status is not None or (action.tests and "\n" in output.strip()):
        return False
    is_content = action.only_looks or action.kind in ("agent", "skill")
    if is_content and (len(output) > EDGE or output.strip().count("\n") > 2):
        return False
    changes_file = action.kind in FILE_CHANGES
    return bool(TOOL_ERROR.match(output)) or (changes_file and _change_failed(action, output))


def _change_failed(action: Action, output: str) -> bool:
    """Only the first sentence tells. The rest may be the file's text, or a linter's findings."""
    sentence = output[:EDGE].strip().partition("\n")[0].partition(". ")[0]
    for path in (*action.writes, *action.deletes):
        sentence = sentence.replace(path, "")
    words = [word for word in EMPTY_FIELD.sub("", sentence).split() if "/" not in word]
    sentence = " ".join(words[:SENTENCE_WORDS])
    if CHANGED.search(sentence) and "unsuccess" not in sentence:
        return False
    return bool(NOT_CHANGED.search(sentence) or telling.TROUBLE.search(sentence))


def _speakers(action: Action) -> tuple[str, ...]:
    return ("fatal:", "zsh:", "bash:", "(eval):", *[words[0] + ":" for words in action.programs])


def _complaint(action: Action, lines: list[str]) -> str:
    """A failed search prints its matches too, and those may speak of errors."""
    if not action.only_looks:
        return ""
    speakers = _speakers(action)
    return next((line for line in lines if line.startswith(speakers)), "")


def _is_answer(action: Action, output: str) -> bool:
    if not action.only_looks or not any(map(_answers_by_status, action.programs)):
        return False
    return not _complaint(action, telling.lines_of(output))


def _answers_by_status(words: tuple[str, ...]) -> bool:
    if words[0] == "git":
        return subcommand(words)[0] in GIT_ANSWERS_BY_STATUS
    return words[0] in ANSWER_BY_STATUS


def _receipt(action: Action, output: str) -> str:
    """Nothing is known of an unknown tool, so the start of its result has to speak for it."""
    if action.kind != "unknown":
        return ""
    return "".join(telling.lines_of(" ".join(output[:EDGE].split())))
