"""Taking a client's wrapping off a tool's result.

A wrapper is only recognised at an end of the result, so that output which quotes one is left
alone. A result in no known wrapper is all output.
"""

import re
from dataclasses import dataclass

from foldline.engines.toolcalls.calls import decoded, first
from foldline.engines.toolcalls.facts import Status

EDGE = 600  # the characters at each end in which a status is looked for
LONGEST_HEADER = 20_000  # Codex's header can repeat the command

EXIT_FIRST = re.compile(r"(?:Error: )?Exit code:? (-?\d{1,9})(?:\n|$)")
EXIT_LAST = re.compile(
    r"^\[?(?:Exit [Cc]ode:?|Command exited with code|(?:The c|C)ommand (?:finished|completed) with"
    r" exit code) (-?\d{1,9})\.?\]?$",
    re.MULTILINE,
)
CODEX_HEADER = ("Chunk ID: ", "Wall time", "Exit code: ", "Command: ")
CODEX_EXIT = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,9})$", re.MULTILINE)
CODEX_JOB = re.compile(r"^Process running with session ID (\d{1,20})$", re.MULTILINE)
BACKGROUND = re.compile(
    r"(?:Command [^\n]{0,120}background[^\n]{0,20}?ID|Async agent launched[^\n]{0,200}\nagentId)"
    r": ([\w-]{1,80})"
)
JOB_STATES: dict[str, Status] = {
    "running": "running",
    "pending": "running",
    "failed": "failed",
    "killed": "failed",
    "stopped": "failed",
}
REFUSALS = (
    "the user doesn't want to",
    "the user rejected",
    "the user denied",
    "the user dismissed",
    "error: the user rejected",
    "user rejected",
    "denied by user",
    "aborted by user",
    "[request interrupted by user",
    "[operation cancelled]",
    "exec command rejected by user",
    "patch rejected by user",
    "command aborted",
)
# Other clients' wordings. Only a short result counts, since a log or a page could begin so too.
DECLINED = re.compile(
    r"(?:error: )?(?:(?:the )?(?:user|human|operator) (?:has )?"
    r"(?:declined|denied|rejected|refused|cancell?ed|skipped|did not (?:allow|approve))"
    r"|[\w ]{0,40}(?:declined|denied|rejected|refused|cancell?ed) by (?:the )?(?:user|human)"
    r"|(?:the |this )?tool (?:call|use|execution) (?:was )?"
    r"(?:declined|denied|rejected|not approved))",
    re.IGNORECASE,
)
CODEX_REFUSAL = 'Rejected("rejected by user'
REASONS = ("the user said:\n", "the following feedback:", "the following reason for the rejection:")
REMINDER_START = "<system-reminder>"
REMINDER_END = "</system-reminder>"
# The closing tag of some other wrapper that a client puts after a result.
NOTE_END = re.compile(
    r"</((?:system|user|human|hook)[-_]"
    r"(?:reminder|message|note|notice|input|feedback|interjection|instructions?))>\s*$"
)
GEMINI_JOB = re.compile(r"^Background PIDs: (\d{1,9})", re.MULTILINE)
EXIT_FIELDS = ("exit_code", "exitCode", "returncode", "return_code", "exit_status")


@dataclass(slots=True)
class Unwrapped:
    output: str
    status: Status | None = None  # where the wrapper states one
    exit_status: int | None = None
    job: str = ""
    reason: str = ""  # what the user gave for a refusal
    from_agent: bool = False  # the job is a sub-agent


def between(text: str, tag: str) -> str:
    """What stands between a tag's first opening and its last closing."""
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip("\n")


def split_reminders(text: str) -> tuple[str, list[str]]:
    """A result without the reminders that the client put after it, and those in order."""
    reminders = []
    stop = len(text)
    while (end := text.rfind(REMINDER_END, max(stop - EDGE, 0), stop)) >= 0:
        start = text.rfind(REMINDER_START, 0, end)
        if start < 0 or text[end + len(REMINDER_END) : stop].strip():
            break
        reminders.append(text[start + len(REMINDER_START) : end].strip())
        stop = start
    if reminders:
        text = text[:stop].rstrip("\n")
    return text, reminders[::-1]


def split_note(text: str) -> tuple[str, str]:
    """A result without the note in an unknown wrapper that ends it, and that note, wrapped."""
    end = NOTE_END.search(text[-EDGE:])
    start = text.rfind(f"\n<{end[1]}>") if end else -1
    if start < 0:
        return text, ""
    return text[:start], text[start:].strip()


def unwrap(text: str, *, of_command: bool) -> Unwrapped:
    """Only the result of a command can have an exit status or leave a job running."""
    declined = len(text) <= EDGE and DECLINED.match(text)
    if declined or text[:EDGE].lower().startswith(REFUSALS) or _codex_refusal(text):
        return Unwrapped(text, "refused", reason=_reason(text))
    if text.startswith("<tool_use_error>"):
        return Unwrapped(between(text, "tool_use_error") or text, "failed")
    if started := BACKGROUND.match(text):
        return Unwrapped("", "running", job=started[1])
    if text.startswith(CODEX_HEADER) and (found := _codex(text)):
        return found
    if text.startswith("{") and (found := _json(text, of_command)):
        return found
    if not of_command:
        return Unwrapped(text)
    if text.startswith(("<retrieval_status>", "<status>")):
        return _job_report(text)
    if text.startswith("<returncode>"):
        code = _number(between(text[:EDGE], "returncode"))
        return Unwrapped(between(text, "output") or text, exit_status=code)
    if status := EXIT_FIRST.match(text):
        return Unwrapped(text[status.end() :], exit_status=int(status[1]))
    last_lines = "\n".join(text[-EDGE:].rstrip().split("\n")[-5:])
    if started := GEMINI_JOB.search(last_lines):
        return Unwrapped(text, "running", job=started[1])
    codes = EXIT_LAST.findall(last_lines)
    return Unwrapped(text, exit_status=int(codes[-1]) if codes else None)


def _codex_refusal(text: str) -> bool:
    return text.startswith("exec_command failed") and CODEX_REFUSAL in text.replace("\\", "")


def _reason(refusal: str) -> str:
    for opening in REASONS:
        if reason := refusal.partition(opening)[2].strip():
            return between(reason, "feedback") or reason
    return ""


def _codex(text: str) -> Unwrapped | None:
    end = text.find("\nOutput:", 0, LONGEST_HEADER)
    header = text[: max(end, 0)]
    if "Wall time" not in header:
        return None
    output = text[end:].removeprefix("\nOutput:").removeprefix("\n")
    if job := CODEX_JOB.search(header):
        return Unwrapped(output, "running", job=job[1])
    code = CODEX_EXIT.search(header)
    return Unwrapped(output, exit_status=int(code[1]) if code else None)


def _json(text: str, of_command: bool) -> Unwrapped | None:
    value = decoded(text)
    if not isinstance(value, dict):
        return None
    output = value.get("output")
    if of_command and output is None and ("stdout" in value or "stderr" in value):
        output = f"{first(value, ('stdout',))}\n{first(value, ('stderr',))}".strip("\n")
    if not isinstance(output, str):
        return None
    metadata = value.get("metadata")
    if isinstance(metadata, dict) and "exit_code" in metadata:
        return Unwrapped(output, exit_status=_number(first(metadata, ("exit_code",))))
    if not of_command:
        return None
    code = _number(first(value, EXIT_FIELDS))
    job = first(value, ("session_id",))
    if job and code is None:
        return Unwrapped(output, "running", job=job)
    return Unwrapped(output, exit_status=code)


def _job_report(text: str) -> Unwrapped:
    header = text[:EDGE].partition("<output>")[0]
    return Unwrapped(
        between(text, "output") or between(text, "stdout"),
        JOB_STATES.get(between(header, "status")),
        _number(between(header, "exit_code")),
        between(header, "task_id"),
        from_agent="agent" in between(header, "task_type"),
    )


def _number(text: str) -> int | None:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 12 else None
