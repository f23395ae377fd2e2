"""Reading a call together with its result. This is where other packages start."""

import copy
import json
import re
from typing import Any, Self

from msgspec.structs import replace

from foldline.engines.core.message import Part
from foldline.engines.toolcalls import dialogue, scripts, speech, tools
from foldline.engines.toolcalls.calls import Arguments, action_of, arguments_of, first
from foldline.engines.toolcalls.facts import Action, Outcome, Said, Use
from foldline.engines.toolcalls.outcomes import outcome_of
from foldline.engines.toolcalls.wrappers import (
    EDGE,
    Unwrapped,
    between,
    split_note,
    split_reminders,
    unwrap,
)

NO_RESULT = Outcome("unknown")
UNKNOWN_JOB = "Unknown process id"
CALL_IN_TEXT = re.compile(r"(\w+) for '(.+)'")
TASK_NUMBER = re.compile(r"#(\d{1,9})")


def uses_of(call: Part, result: Part | None) -> tuple[Use, ...]:
    """One use for a direct call, and one for each call in a script. There is always one."""
    return _uses(call, result, {})


def use_in_text(result: Said) -> Use | None:
    """The call behind a result that Cline or Roo Code sent as a user message, if it is clear."""
    call = CALL_IN_TEXT.fullmatch(result.source) if result.kind == "result" else None
    if not call or tools.kind_of(call[1]) not in ("read", "write", "edit", "shell"):
        return None
    text = result.text.partition("] Result:")[2].partition("\n<environment_details>")[0]
    given = {"command" if tools.kind_of(call[1]) == "shell" else "path": call[2]}
    use = _use(call[1], given, text.strip("\n"), {})
    # The user's words have been taken out of the result already.
    return replace(use, said=tuple([piece for piece in use.said if piece.kind == "rules"]))


class Reader:
    """Reads a branch's calls in order, and so knows its background jobs and its to-do list."""

    def __init__(self) -> None:
        self.running: dict[str, Action] = {}
        self._failures: dict[str, str] = {}  # what a job printed about a failure before it ended
        self._tasks: dict[str, Arguments] = {}

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.running = dict(self.running)
        twin._failures = dict(self._failures)
        twin._tasks = dict(self._tasks)
        return twin

    def read(self, call: Part, result: Part | None) -> tuple[Use, ...]:
        """As `uses_of`, but a poll has the action that it waits for, with `job` set."""
        uses = [self._follow_job(use) for use in _uses(call, result, self.running)]
        if uses[0].action.kind == "tasks" and uses[0].outcome.status == "ok":
            uses[0] = self._follow_tasks(uses[0], arguments_of(call.text))
        return tuple(uses)

    def hear(self, text: str, reply: str = "") -> tuple[Said, ...]:
        """As `said_in`. A report from a job ends it."""
        said = speech.said_in(text, reply)
        for piece in said:
            if piece.kind == "report":
                self.running.pop(piece.source, None)
        return said

    def _follow_job(self, use: Use) -> Use:
        action = use.action
        outcome = use.outcome
        for piece in use.said:
            if piece.kind == "reminder" and "<task-notification>" in piece.text:
                self.running.pop(between(piece.text[:EDGE], "task-id"), None)
        if outcome.status == "running":
            self.running[outcome.job] = replace(action, job="", texts=())
            if outcome.line:
                self._failures.setdefault(outcome.job, outcome.line)
        elif action.job and outcome.status in ("ok", "failed"):
            self.running.pop(action.job, None)
            failure = self._failures.pop(action.job, "")
            if failure and (outcome.failed or action.masked):
                line = outcome.line if failure in outcome.line else failure
                passed = False if action.tests else None
                outcome = replace(outcome, status="failed", line=line, tests_passed=passed)
                return replace(use, outcome=outcome)
        return use

    def _follow_tasks(self, use: Use, given: Arguments) -> Use:
        number = first(given, ("taskId",))
        created = TASK_NUMBER.search(use.outcome.output, 0, EDGE)
        if not number and created and "subject" in given:
            number = created[1]
        elif not number or given.keys().isdisjoint({"status", "subject", "description"}):
            return use
        task = self._tasks.get(
            number, {"status": "pending", "subject": f"#{number}", "description": ""}
        )
        self._tasks[number] = task | {key: given[key] for key in task if key in given}
        if given.get("status") == "deleted":
            del self._tasks[number]
        tasks = Said("tasks", dialogue.task_list(self._tasks.values()))
        return replace(use, said=(tasks, *use.said))


def _uses(call: Part, result: Part | None, running: dict[str, Action]) -> tuple[Use, ...]:
    given = arguments_of(call.text)
    text, reminders = split_reminders(result.text) if result else (None, [])
    added = list(map(speech.reminder, reminders))
    if text and tools.kind_of(call.name) not in ("ask", "reply"):
        text, note = split_note(text)
        if note:
            added.insert(0, Said("rules", note))  # it lasts as rules do, and stays a tool's text
    program = first(given, ("input", "code")) if tools.plain_name(call.name) == "exec" else ""
    if program and ("tools." in program or scripts.HEADER.match(text or "")):
        uses = _script(call.name, program, text, running)
    else:
        uses = [_use(call.name, given, text, running, flagged=bool(result and result.failed))]
    if added:
        uses[-1] = replace(uses[-1], said=(*uses[-1].said, *added))
    return tuple(uses)


def _use(
    tool: str, given: Arguments, text: str | None, running: dict[str, Action], flagged: bool = False
) -> Use:
    action = action_of(tool, given)
    said = dialogue.said_in_call(action, given)
    job = action.job
    poll = action
    if job in running:
        action = replace(running[job], job=job)
    if text is None:
        return Use(action, NO_RESULT, tuple(said))
    result = _unwrapped(text, action)
    if job and tools.plain_name(tool) in tools.STOPPING_TOOLS and not (result.status or flagged):
        return Use(action, Outcome("failed", line="stopped by the agent", job=job))
    result.job = result.job or job
    outcome = outcome_of(action, result, flagged)
    if job and outcome.failed and text == result.output and result.status is None:
        # The poll itself went wrong, which says nothing of the job unless that is gone.
        return Use(replace(poll, job=job if UNKNOWN_JOB in text else ""), outcome)
    heard = dialogue.said_in_result(action, given, outcome)
    if result.reason:
        heard = [Said("user", result.reason, "refusal")]
    elif result.from_agent and outcome.status == "ok":
        heard = [Said("report", dialogue.report_in(outcome.output), action.target)]
    if heard and action.kind != "read":
        outcome = replace(outcome, output="")
    return Use(action, outcome, (*said, *heard))


def _unwrapped(text: str, action: Action) -> Unwrapped:
    header = scripts.HEADER.match(text) if action.job else None
    if not header:
        return unwrap(text, of_command=bool(action.command or action.job))
    # Codex's `wait` gives the rest of a script's output.
    output = text[header.end() :]
    if header[2]:
        return Unwrapped(output, "running", job=header[2])
    if header[1] != "completed":
        return Unwrapped(output, "failed")
    printed = [unwrap(_as_text(value), of_command=True) for value in _printed(output)]
    unfinished = [result for result in printed if result.exit_status or result.status]
    if unfinished or len(printed) == 1:
        return (unfinished or printed)[0]
    return Unwrapped(output)


def _script(tool: str, program: str, text: str | None, running: dict[str, Action]) -> list[Use]:
    """The calls with their own results. If those cannot be told apart, the script has them."""
    calls = scripts.calls_in(program)
    header = scripts.HEADER.match(text or "")
    completed = header is not None and header[1] == "completed"
    if text and header and completed and (results := _results(calls, text[header.end() :])):
        pairs = zip(calls, results, strict=True)
        return [_inner_use(call, program, result, running) for call, result in pairs]
    uses = [_inner_use(call, program, None, running) for call in calls]
    if text is None and uses:
        return uses
    if len(uses) == 1:
        action = uses[0].action
    else:
        only_looks = bool(uses) and all(use.action.only_looks for use in uses)
        action = Action(
            "search" if only_looks else "shell",
            tool,
            "; ".join([use.action.target for use in uses]) or program,
            programs=tuple([words for use in uses for words in use.action.programs]),
            sweeping=not uses or any(use.action.sweeping for use in uses),
            masked=True,
            tests=any(use.action.tests for use in uses),
        )
    if text is None:
        return [Use(action, NO_RESULT)]
    result = _unwrapped(text, replace(action, job=tool))
    outcome = replace(outcome_of(action, result, False), of_script=True)
    said = (Said("user", result.reason, "refusal"),) if result.reason else ()
    if len(uses) == 1:
        return [Use(action, outcome, uses[0].said + said)]
    if outcome.status == "ok":
        uses = [replace(use, outcome=Outcome("ok")) for use in uses]
    return [*uses, Use(action, outcome, said)]


def _inner_use(
    call: scripts.InnerCall, program: str, result: str | None, running: dict[str, Action]
) -> Use:
    if call.arguments is not None:
        return _use(call.tool, call.arguments, result, running)
    action = Action("shell", call.tool, program, sweeping=True, masked=True, texts=(program,))
    if result is None:
        return Use(action, NO_RESULT)
    return Use(action, outcome_of(action, unwrap(result, of_command=True), False))


def _results(calls: list[scripts.InnerCall], output: str) -> list[str]:
    """Each call's result, or nothing if it is unclear which is whose."""
    values = _printed(output)
    if len(values) == len(calls):
        return list(map(_as_text, values))
    if len(calls) == 1 and not values and calls[0].arguments is not None:
        return [output]
    # Programs often print what their commands gave, and nothing for a patch or a plan.
    printing = [tools.kind_of(call.tool) in ("shell", "poll") for call in calls]
    if values and len(values) == sum(printing):
        texts = map(_as_text, values)
        return [next(texts) if prints else "" for prints in printing]
    return []


def _printed(output: str) -> list[Any]:
    values = scripts.printed_values(output) or []
    return values if all(isinstance(value, dict) for value in values) else []


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
