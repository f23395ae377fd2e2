"""The text of a file, as a read showed it. Most reads are old before anybody asks for this."""

import re

from foldline.engines.toolcalls.facts import Action, FileText, Outcome
from foldline.engines.toolcalls.programs import first_line_printed
from foldline.engines.toolcalls.wrappers import EDGE, between

NUMBERED = re.compile(r" {0,8}(\d{1,9})(?:→|\t|: ?| ?\| ?|$)")
TRUNCATED = re.compile(r"truncated(?:…|\.\.\.| ?\])")
CUT_LINES = ("\nTotal output lines: ", "\n<persisted-output>")
CLIENT_NOTICE = re.compile(
    r"\n\n[\[(](?:Showing lines|\d{1,9} more lines|End of file|File has more)"
)
USUAL_READ_LIMIT = 2000  # lines


def file_shown(action: Action, outcome: Outcome) -> FileText | None:
    """None unless the output is certainly the text of the one file that was read."""
    output = outcome.output
    if action.kind != "read" or len(action.reads) != 1:
        return None
    if outcome.status != "ok" or outcome.of_script or not output or _was_cut(output):
        return None
    path = action.reads[0]
    if action.command:
        start = first_line_printed(action.programs)
        if start is None:
            return None
        if not any(words[:2] in [("nl", "-ba"), ("cat", "-n")] for words in action.programs):
            return FileText(path, output, start, not action.partial)
    if output.startswith("<path>"):
        output = between(output, "content")
    whole = not action.partial
    if notice := CLIENT_NOTICE.search(output, max(len(output) - EDGE, 0)):
        output = output[: notice.start()]
        whole = whole and "End of file" in notice[0]
    if numbered := _without_numbers(output):
        start, lines = numbered
        whole = whole and start == 1 and len(lines) < USUAL_READ_LIMIT
        return FileText(path, "\n".join(lines), start, whole)
    # Tools that number their lines, or show pictures, answer in prose when they have no text.
    if action.command or action.tool not in ("read", "read_file") or not output:
        return None
    return FileText(path, output, 1 if whole else None, whole)


def _was_cut(output: str) -> bool:
    # One pattern for all three would be tried at every character, which takes ten times as long.
    lines = "\n" + output
    if any(line in lines for line in CUT_LINES):
        return True
    return "truncated" in output and bool(TRUNCATED.search(output))


def _without_numbers(output: str) -> tuple[int, list[str]] | None:
    """The first line's number and the lines, if all are numbered in sequence."""
    if not NUMBERED.match(output.partition("\n")[0]):
        return None
    start = 0
    lines: list[str] = []
    for line in output.rstrip("\n").split("\n"):
        number = NUMBERED.match(line)
        if not number or (lines and int(number[1]) != start + len(lines)):
            return None
        start = start or int(number[1])
        lines.append(line[number.end() :])
    return start, lines
