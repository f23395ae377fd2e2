"""The line that a use of a tool leaves in the record.

A call that changed something, failed or is still running gets a line with its true outcome. Only
reads and searches are merely listed. A tool that is not understood keeps the gist of its result.
"""

import re

from foldline.engines.digest.lines import Claim, Line
from foldline.engines.digest.quoting import one_line
from foldline.engines.digest.results import abridged
from foldline.engines.toolcalls.facts import Action, Outcome, Use

TARGET_CHARACTERS = 160
OUTCOME_CHARACTERS = 200
RESULT_TOKENS = 300
PAGE_TOKENS = 200
CHANGE_DIRECTORY = re.compile(r"^cd \S{1,300} &&")
FILE_CHANGES = ("write", "edit", "delete")


def line_of(use: Use, position: int) -> Line | None:
    """None for a call that only waits, or keeps the to-do list, which is shown as a whole."""
    action = use.action
    outcome = use.outcome
    ended_well = outcome.status == "ok"
    if ended_well and action.kind == "tasks":
        return None
    if outcome.status == "running" and action.job and not outcome.line:
        return None
    if ended_well and outcome.output.strip() and _is_foreign(action):
        tokens = PAGE_TOKENS if action.kind == "fetch" else RESULT_TOKENS
        text = abridged(outcome.output, tokens)
        return Line(position, Claim.DEED, text, "tool-text", lead=call_of(action))
    if ended_well and action.only_looks:
        return Line(position, Claim.LOOK, " ".join(map(_short_path, action.reads[:8])))
    return Line(position, Claim.DEED, f"{call_of(action)} → {_told(action, outcome)}")


def call_of(action: Action) -> str:
    target = CHANGE_DIRECTORY.sub("", action.target)
    if action.kind in FILE_CHANGES and not action.command:
        paths = [*action.writes, *(f"(deleted) {path}" for path in action.deletes)]
        return one_line(f"{action.tool} {' '.join(paths) or target}", 4 * TARGET_CHARACTERS)
    return one_line(f"{action.tool} {target}", TARGET_CHARACTERS)


def _is_foreign(action: Action) -> bool:
    """Whether its result is neither a file nor a command's output, which the agent can get anew."""
    return action.kind in ("unknown", "fetch") and not action.command


def _short_path(path: str) -> str:
    return one_line("/".join(path.split("/")[-2:]), 80)


def _told(action: Action, outcome: Outcome) -> str:
    verdict = _verdict(outcome)
    if outcome.status == "ok" and action.kind in FILE_CHANGES:
        return verdict
    output = outcome.output.strip()
    telling = output if len(output) <= OUTCOME_CHARACTERS else outcome.line
    if not telling and outcome.failed:
        telling = output
    return f"{verdict}: {one_line(telling, OUTCOME_CHARACTERS)}" if telling else verdict


def _verdict(outcome: Outcome) -> str:
    match outcome.status:
        case "failed" if outcome.exit_status:
            return f"failed, exit {outcome.exit_status}"
        case "running":
            return one_line(f"running in the background {outcome.job}", 100)
        case "unknown":
            return "outcome unknown"
        case _:
            return outcome.status
