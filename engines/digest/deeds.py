"""The line that a use of a tool leaves in the record.

A call that changed something, failed or is still running gets a line with its true outcome. Only
reads and searches are merely listed. A tool that is not understood keeps the gist of its result.
"""

from foldline.engines.digest.lines import Claim, Line
from foldline.engines.digest.quoting import one_line
from foldline.engines.digest.results import abridged
from foldline.engines.toolcalls.facts import FILE_CHANGES, Action, Outcome, Use
from foldline.engines.toolcalls.programs import git_verbs

TARGET_CHARACTERS = 160
ENDING_CHARACTERS = 80
PATHS_CHARACTERS = 640
OUTCOME_CHARACTERS = 200
FAILURE_CHARACTERS = 320
RESULT_TOKENS = 300
PAGE_TOKENS = 200
MILESTONES = ("checkout", "switch", "commit", "push", "merge", "rebase")  # of git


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
    if ended_well and action.only_looks and not (action.job or _tells_state(use)):
        return Line(position, Claim.LOOK, _looked_at(action))
    waited = f"waited for job {one_line(action.job, 40)}: " if action.job else ""
    claim = Claim.REPLY if ended_well and _is_milestone(action) else Claim.DEED
    return Line(position, claim, f"{waited}{call_of(action)} → {_told(action, outcome)}")


def call_of(action: Action) -> str:
    if action.kind in FILE_CHANGES and not action.command:
        paths = [*action.writes, *(f"(deleted) {path}" for path in action.deletes)]
        return one_line(f"{action.tool} {' '.join(paths) or action.target}", PATHS_CHARACTERS)
    place = " (outside the sandbox)" if action.unsandboxed else ""
    text = f"{action.tool}{place} {action.target}"
    if len(text) <= TARGET_CHARACTERS + ENDING_CHARACTERS or not action.command:
        return one_line(text, TARGET_CHARACTERS + ENDING_CHARACTERS)
    # A script's last command may undo the rest.
    ending = text[-ENDING_CHARACTERS:].split(maxsplit=1)[-1:]
    return f"{one_line(text, TARGET_CHARACTERS)} {one_line(''.join(ending), ENDING_CHARACTERS)}"


def _is_foreign(action: Action) -> bool:
    """Whether its result is neither a file nor a local command's output, which is easy to get."""
    if action.command:
        return action.only_looks and not action.job and _runs(action, "gh")
    return action.kind in ("unknown", "fetch")


def _is_milestone(action: Action) -> bool:
    """The branch, the commits and the pull request tell where the work stands long afterwards."""
    if action.only_looks:
        return False
    return _runs(action, "gh") or any(verb in MILESTONES for verb in git_verbs(action.programs))


def _looked_at(action: Action) -> str:
    """The files, or what git was asked for. A search has neither."""
    if action.reads:
        return " ".join(map(_short_path, action.reads[:8]))
    verbs = [verb for verb in git_verbs(action.programs) if verb != "grep"]
    return f"(git {one_line(verbs[0], 20)})" if verbs else ""


def _tells_state(use: Use) -> bool:
    """Whether it is a short look at the repository: its branch, or whether it is clean."""
    return _runs(use.action, "git") and len(use.outcome.output) <= OUTCOME_CHARACTERS


def _runs(action: Action, program: str) -> bool:
    return any(words[:1] == (program,) for words in action.programs)


def _short_path(path: str) -> str:
    return one_line("/".join(path.split("/")[-2:]), 80)


def _told(action: Action, outcome: Outcome) -> str:
    verdict = _verdict(outcome)
    if outcome.status == "ok" and action.kind in FILE_CHANGES:
        return verdict
    output = outcome.output.strip()
    if outcome.status == "ok" and action.only_looks and not output:
        return "no output"
    telling = output if 0 < len(output) <= OUTCOME_CHARACTERS else outcome.line
    if outcome.status == "ok" and action.masked and not action.only_looks:
        verdict = "exit status not shown"  # as after `make | tail`
        telling = telling or output
    elif outcome.status != "ok":
        telling = telling or output
    characters = FAILURE_CHARACTERS if outcome.failed else OUTCOME_CHARACTERS
    return f"{verdict}: {one_line(telling, characters)}" if telling else verdict


def _verdict(outcome: Outcome) -> str:
    match outcome.status:
        case "failed" if outcome.exit_status:
            return f"failed, exit {outcome.exit_status}"
        case "failed" if outcome.partly:
            return "partly failed"
        case "running":
            return one_line(f"running in the background {outcome.job}", 100)
        case "unknown":
            return "outcome unknown"
        case _:
            return outcome.status
