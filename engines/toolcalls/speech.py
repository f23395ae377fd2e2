"""Who is speaking in a message that has the user's role.

Clients put much there that the user never typed: rules, reminders, reports and, if their tools
work in plain text, results. A wrapper counts only at the start of a line. Text in no known wrapper
is the user's, and is kept whole.
"""

import re

from foldline.engines.toolcalls.facts import Said, SaidKind
from foldline.engines.toolcalls.wrappers import EDGE, between

TAGS: dict[str, SaidKind] = {
    # Claude Code
    "system-reminder": "reminder",
    "user-prompt-submit-hook": "reminder",
    "task-notification": "report",
    "local-command-caveat": "boilerplate",
    "command-message": "boilerplate",
    "command-name": "user",
    "command-args": "user",
    "local-command-stdout": "result",
    "bash-stdout": "result",
    "bash-stderr": "result",
    # Codex
    "environment_context": "reminder",
    "turn_aborted": "reminder",
    "user_instructions": "rules",
    "skill": "rules",
    "subagent_notification": "report",
    "user_shell_command": "result",
    # Cline and Roo Code
    "environment_details": "result",
    "file_content": "result",
    # Models that are prompted to call tools in text
    "tool_response": "result",
    "tool_result": "result",
}
# Cline's wrappers for the user's words. Elsewhere these are tags that a user might type.
USER_TAGS = ("task", "feedback", "answer", "user_message")

# How a text begins that is of one kind to its end.
OPENINGS: dict[str, SaidKind] = {
    # Claude Code and Codex
    "Base directory for this skill: ": "rules",
    "# AGENTS.md instructions": "rules",
    "Stop hook feedback:": "reminder",
    "[Request interrupted by user": "reminder",
    "Full transcript available at: ": "boilerplate",
    # aider
    "I ran this command:\n": "result",
    "# Fix any errors below, if possible.": "result",
    "I committed the changes with git hash ": "reminder",
    # Cline
    "[ERROR] You did not use a tool": "boilerplate",
    # mini-swe-agent
    "<returncode>": "result",
}
# aider's model cannot read a file again, so the newest of each of these must last as rules do.
AIDER_FILES = {
    "I have *added these files to the chat*": "files in the chat",
    "Here are summaries of some files present in my git repository": "repository map",
    "Here are some READ ONLY files": "read-only files",
}
# These begin a result only after a reply that holds code or an action: smolagents, ReAct, aider.
AFTER_ACTION = re.compile(
    r"Observation:|OBSERVATION:|Call id: |Error:\n|Output from |EXECUTION RESULT of "
    r"|Tool (?:output|result|response)|Execution (?:result|logs)|exitcode: \d"
    r"|# \d{1,4} SEARCH/REPLACE blocks? failed"
)
ACTION_MARKS = ("```", "<code>", "Calling tools:", "Action:", "<function=")
NEW_TASK = "New task:\n"
CLINE_RESULT = re.compile(r"\[[a-z_]{3,40}(?: [^\n]{0,2000})?\] Result:")
CLINE_SPEAKING = ("[ask_followup_question", "[attempt_completion", "[plan_mode_respond")
CLINE_FEEDBACK = re.compile(r"feedback[^\n]{0,120}\n<feedback>")

OPENING_TAG = re.compile(r"<([a-z_-]{4,30})(?: [^<>\n]{0,300})?>")
MID_TURN = re.compile(r"The user sent (?:a new|the following) message[^\n:]{0,40}:\n")
STOCK_REMINDERS = (
    "Whenever you read a file, you should consider whether it",
    "The TodoWrite tool hasn't been used recently",
    "The task tools haven't been used recently",
    "This is a reminder that your todo list is currently empty",
)


def said_in(text: str, reply: str = "") -> tuple[Said, ...]:
    """The pieces of a user message, in order. `reply` is what the agent wrote just before it."""
    for opening, source in AIDER_FILES.items():
        if text.startswith(opening):
            return (Said("rules", text, source),)
    if AFTER_ACTION.match(text) and any(mark in reply for mark in ACTION_MARKS):
        # smolagents joins a later task to the result before it.
        result, _, task = text.partition("\n" + NEW_TASK)
        said = [Said("result", result), Said("user", task)]
    elif CLINE_RESULT.match(text):
        said = _cline_result(text)
    else:
        said = _pieces(text)
    return tuple([piece for piece in said if piece.text.strip()])


def reminder(text: str) -> Said:
    """What a `<system-reminder>` holds."""
    if text.startswith(STOCK_REMINDERS) and len(text) < EDGE and "\n" not in text:
        return Said("boilerplate", text)
    if "# claudeMd" in text[:EDGE]:
        return Said("rules", text, "CLAUDE.md")
    return Said("reminder", text, "mid-turn" if MID_TURN.match(text) else "")


def _pieces(text: str) -> list[Said]:
    said = []
    unclosed = set()
    done = 0
    for opening in OPENING_TAG.finditer(text):
        tag = opening[1]
        start = opening.start()
        stands_alone = start == done or text[start - 1] == "\n"
        known = tag in TAGS or (tag in USER_TAGS and start == 0)
        if start < done or not stands_alone or not known or tag in unclosed:
            continue
        end = text.find(f"</{tag}>", start)
        if end < 0:
            unclosed.add(tag)
            continue
        said.append(_untagged(text[done:start]))
        said.append(_tagged(tag, text[opening.end() : end].strip()))
        done = end + len(f"</{tag}>")
    said.append(_untagged(text[done:]))
    return said


def _untagged(text: str) -> Said:
    text = text.strip()
    for opening, kind in OPENINGS.items():
        if not text.startswith(opening):
            continue
        # A notice is one line. Anything after it may be the user's, joined to it by the client.
        if opening.startswith(("[Request", "Full", "I committed")) and "\n" in text:
            break
        source = text.partition("\n")[0].removeprefix("Base directory for this skill: ")
        return Said(kind, text, source.lstrip("# ") if kind == "rules" else "")
    return Said("user", text)


def _tagged(tag: str, text: str) -> Said:
    if tag == "system-reminder":
        return reminder(text)
    if tag == "task-notification":
        header = text.partition("<result>")[0]
        summary = between(header, "summary")
        report = f"{summary}\n{between(text, 'result')}".strip() if summary else text
        return Said("report", report, between(header, "task-id"))
    if tag == "skill":
        return Said("rules", text, between(text[:EDGE], "name"))
    return Said(TAGS.get(tag, "user"), text, tag)


def _cline_result(text: str) -> list[Said]:
    """The user's words count only where Cline puts them, so that a file cannot pose as them."""
    source = text.partition("] Result:")[0][1:]
    said = []
    if text.startswith(CLINE_SPEAKING) or CLINE_FEEDBACK.search(text):
        for tag in USER_TAGS[1:]:
            if words := between(text, tag):
                said.append(Said("answer" if tag == "answer" else "user", words))
                before, opening, after = text.partition(f"<{tag}>")
                text = before + opening + after.replace(words, "", 1)
    if said and text.startswith(CLINE_SPEAKING):
        return said
    return [Said("result", text, source), *said]
