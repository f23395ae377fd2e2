"""The conversation that passes through tools: questions, answers, plans, briefs and reports.

A result that is not in the expected form is kept whole.
"""

import re
from collections.abc import Iterable

from foldline.engines.toolcalls import tools
from foldline.engines.toolcalls.calls import Arguments, decoded, first
from foldline.engines.toolcalls.facts import Action, Outcome, Said
from foldline.engines.toolcalls.paths import is_rules_file
from foldline.engines.toolcalls.reads import file_shown
from foldline.engines.toolcalls.wrappers import EDGE, between

ANSWERS_ENDING = re.compile(r"\. You can now continue[^\n]{0,80}$")
AGENT_TRAILER = re.compile(r"\n(?:agentId: \w{1,80} \(|<usage>|<task_metadata>)")
EDITED_PLAN = "Approved Plan (edited by user):"
APPROVED_PLAN = "## Approved Plan:"
MOST_QUESTIONS = 20


def said_in_call(action: Action, given: Arguments) -> list[Said]:
    match action.kind:
        case "ask":
            said = [Said("question", _with_options(asked)) for asked in _questions(given)]
        case "plan":
            said = [Said("plan", first(given, ("plan",)))]
        case "tasks":
            said = [Said("tasks", _tasks(given))]
        case "agent":
            said = [Said("brief", first(given, tools.BRIEF), action.target)]
        case "reply":
            said = [Said("reply", first(given, tools.REPLY))]
        case _:
            said = []
    return [piece for piece in said if piece.text]


def said_in_result(action: Action, given: Arguments, outcome: Outcome) -> list[Said]:
    output = outcome.output.strip()
    if outcome.status != "ok" or not output:
        return []
    match action.kind:
        case "ask":
            return _answers(_questions(given), output)
        case "plan":
            return _verdict_on_plan(given, output)
        case "agent":
            return [Said("report", report_in(output), action.target)]
        case "skill" if not output.startswith("Launching skill"):
            return [Said("rules", output, action.target)]
        case "reply" if feedback := between(output, "feedback") or between(output, "user_message"):
            return [Said("user", feedback)]
        case "read" if all(map(is_rules_file, action.reads)):
            file = file_shown(action, outcome)
            text = file.text if file else output
            return [Said("rules", text, " ".join(action.reads))]
    return []


def report_in(output: str) -> str:
    """A sub-agent's words, without the client's list of its calls or its figures of usage."""
    if trailer := AGENT_TRAILER.search(output, max(len(output) - EDGE, 0)):
        output = output[: trailer.start()]
    if output.startswith("task_id: "):
        output = between(output, "task_result") or output
    lines = [line for line in output.split("\n") if not line.startswith("[Tool: ")]
    return "\n".join(lines).strip()


def task_list(tasks: Iterable[Arguments]) -> str:
    lines = []
    for task in tasks:
        status = first(task, ("status",)) or " "
        text = first(task, tools.TASK_TEXT)
        details = first(task, ("description",))
        if details and details != text and status != "completed":
            text += f": {details}"
        lines.append(f"[{status}] {text}")
    return "\n".join(lines)


def _tasks(given: Arguments) -> str:
    for name in tools.TASKS:
        if isinstance(given.get(name), list):
            listed = task_list(_objects(given[name], "text"))
            return f"{first(given, ('explanation',))}\n{listed}".strip()
    return first(given, tools.TASKS)


def _objects(items: object, name: str) -> list[Arguments]:
    """A list's items as objects. A bare text becomes the field of this name."""
    if not isinstance(items, list):
        return []
    return [item if isinstance(item, dict) else {name: item} for item in items]


def _questions(given: Arguments) -> list[Arguments]:
    return _objects(given.get("questions", [given]), "question")


def _with_options(asked: Arguments) -> str:
    lines = [first(asked, tools.QUESTION)]
    for option in _objects(asked.get("options"), "label"):
        words = [first(option, ("label", "text")), first(option, ("description",))]
        lines.append("- " + ": ".join(filter(None, words)))
    return "\n".join(lines)


def _answers(questions: list[Arguments], output: str) -> list[Said]:
    answers = _answers_by_id(questions, output) or _quoted_answers(questions, output)
    if answers:
        return answers
    source = first(questions[0], ("question",)) if len(questions) == 1 else ""
    text = between(output, "answer") if output.startswith("<answer>") else output
    return [Said("answer", text or output, source)]


def _answers_by_id(questions: list[Arguments], output: str) -> list[Said]:
    """Codex keys its answers by each question's id, and Gemini CLI by its index."""
    value = decoded(output)
    answers = value.get("answers") if isinstance(value, dict) else None
    if not isinstance(answers, dict):
        return []
    asked = {}
    for index, question in enumerate(questions):
        asked[first(question, ("id",)) or str(index)] = first(question, ("question",))
    said = []
    for key, answer in answers.items():
        chosen = answer.get("answers", answer) if isinstance(answer, dict) else answer
        text = "\n".join(map(str, chosen)) if isinstance(chosen, list) else str(chosen)
        said.append(Said("answer", text, asked.get(key) or str(key)))
    return said


def _quoted_answers(questions: list[Arguments], output: str) -> list[Said]:
    """Claude Code and OpenCode write `"question"="answer"`, and escape nothing."""
    output = ANSWERS_ENDING.sub("", output)
    found = []
    for asked in questions[:MOST_QUESTIONS]:
        question = first(asked, ("question",))
        found.append((output.find(f'"{question}"='), question))
    found.sort()
    if not found or found[0][0] < 0 or len(questions) > MOST_QUESTIONS:
        return []
    stops = [start for start, _ in found[1:]] + [len(output)]
    said = []
    for (start, question), stop in zip(found, stops, strict=True):
        answer = output[start:stop].removeprefix(f'"{question}"=').removesuffix(", ")
        if answer.startswith('"') and answer.endswith('"'):
            answer = answer[1:-1]
        said.append(Said("answer", answer, question))
    return said


def _verdict_on_plan(given: Arguments, output: str) -> list[Said]:
    """The client's word on the mode, and the plan again only if the call does not hold it."""
    heading = EDITED_PLAN if EDITED_PLAN in output else APPROVED_PLAN
    verdict, _, plan = output.partition(heading)
    said = [Said("reminder", verdict.rstrip("# \n"), "plan mode")]
    if plan.strip() not in first(given, ("plan",)):
        said.insert(0, Said("plan", plan.strip(), heading.strip("#: ")))
    return said
