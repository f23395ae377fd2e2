"""How a call ended, and which of its output is a file's text.

- The client's own word comes first: a refusal, an error flag, a job, an exit status.
- Where the exit status is missing or masked, a command's output can still show that it failed.
- What a read or a search prints is somebody's text, and shows no failure by its content.
"""

import re

from foldline.engines.toolcalls import telling
from foldline.engines.toolcalls.facts import Action, FileText, Outcome
from foldline.engines.toolcalls.programs import first_line_printed, subcommand
from foldline.engines.toolcalls.wrappers import EDGE, Unwrapped, between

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
COMPLAINT = re.compile(r"fatal: |[\w()]{1,20}:.{0,240}(?:[Nn]o such file|not found|denied)")
# With these, an exit status of 1 is an answer: nothing matched, or the files differ.
ANSWER_BY_STATUS = ("grep", "egrep", "fgrep", "rg", "ag", "diff", "cmp", "pgrep", "which", "test")
GIT_ANSWERS_BY_STATUS = ("grep", "diff", "config", "check-ignore")
NUMBERED = re.compile(r" {0,8}(\d{1,9})(?:→|\t|: ?| ?\| ?|$)")
TRUNCATED = re.compile(r"truncated(?:…|\.\.\.| ?\])")
CUT_LINES = ("\nTotal output lines: ", "\n<persisted-output>")
CLIENT_NOTICE = re.compile(
    r"\n\n[\[(](?:Showing lines|\d{1,9} more lines|End of file|File has more)"
)
USUAL_READ_LIMIT = 2000  # lines


def outcome_of(action: Action, result: Unwrapped, flagged: bool) -> Outcome:
    """`flagged` says that the client marked the result as an error."""
    output = result.output
    code = result.exit_status
    if result.status == "refused":
        interrupted = "abort" in output[:30] or "interrupted" in output[:30]
        return Outcome("refused", line="interrupted; it may have partly run" if interrupted else "")
    runs = action.kind in ("shell", "poll") and not result.from_agent
    if result.status == "running":
        line = telling.failed_tests(telling.lines_of(output)) if runs else ""
        return Outcome("running", output, line=line, job=result.job)
    failed = result.status == "failed" or flagged or bool(code) or _tool_error(action, result)
    if code == 1 and _is_answer(action, output):
        failed = False
    if not failed and not runs:
        files = _files(action, output)
        return Outcome("ok", output, code, _receipt(action, output), result.job, files)
    lines = telling.lines_of(output)
    reports = telling.published(action, lines)
    if failed and output.startswith("exec_command failed for "):
        line = output.rpartition("`: ")[2][: telling.LINE_CHARACTERS]  # it repeats the command
    elif failed and action.command:
        line = _complaint(action, lines) or telling.cause_of_failure(lines)
    elif failed:
        line = telling.cause_of_failure(lines) if runs else "".join(lines[:1])
    elif code is None or action.masked:
        line = telling.sign_of_failure(lines)
        failed = bool(line)
    else:
        line = ""
    if not failed and not reports:
        line = telling.sign_of_success(lines)
    line = "; ".join(dict.fromkeys(filter(None, [*reports, line])))
    clean_exit = code == 0 and not action.masked
    passed = telling.tests_passed(lines, failed, clean_exit) if action.tests else None
    return Outcome("failed" if failed else "ok", output, code, line, result.job, (), passed)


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
    return bool(TOOL_ERROR.match(output))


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


def _files(action: Action, output: str) -> tuple[FileText, ...]:
    if action.kind != "read" or len(action.reads) != 1 or not output or _was_cut(output):
        return ()
    path = action.reads[0]
    if action.command:
        start = first_line_printed(action.programs)
        if start is None:
            return ()
        if not any(words[:2] in [("nl", "-ba"), ("cat", "-n")] for words in action.programs):
            return (FileText(path, output, start, not action.partial),)
    if output.startswith("<path>"):
        output = between(output, "content")
    whole = not action.partial
    if notice := CLIENT_NOTICE.search(output, max(len(output) - EDGE, 0)):
        output = output[: notice.start()]
        whole = whole and "End of file" in notice[0]
    if numbered := _without_numbers(output):
        start, lines = numbered
        whole = whole and start == 1 and len(lines) < USUAL_READ_LIMIT
        return (FileText(path, "\n".join(lines), start, whole),)
    # Tools that number their lines, or show pictures, answer in prose when they have no text.
    if action.command or action.tool not in ("read", "read_file") or not output:
        return ()
    return (FileText(path, output, 1 if whole else None, whole),)


def _was_cut(output: str) -> bool:
    # One pattern for all three would be tried at every character, which takes ten times as long.
    lines = "\n" + output
    return any(line in lines for line in CUT_LINES) or bool(TRUNCATED.search(output))


def _without_numbers(output: str) -> tuple[int, list[str]] | None:
    """The first line's number and the lines, if all are numbered in sequence."""
    start = 0
    lines: list[str] = []
    for line in output.rstrip("\n").split("\n"):
        number = NUMBERED.match(line)
        if not number or (lines and int(number[1]) != start + len(lines)):
            return None
        start = start or int(number[1])
        lines.append(line[number.end() :])
    return start, lines
