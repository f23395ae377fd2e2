"""A check's result, for a terminal, a script or a bug tracker. It holds no key and no query."""

import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version
from textwrap import fill, indent

from msgspec import Struct

from foldline.proxy.admin.wording import dollars, visible
from foldline.proxy.check.findings import Finding, Result, findings, told
from foldline.proxy.check.plan import CheckPlan
from foldline.proxy.check.playing import Step, play
from foldline.proxy.check.tap import Call
from foldline.proxy.check.target import Target

LABELS: dict[Result, str] = {"pass": "PASS", "fail": "FAIL", "unchecked": "NOT CHECKED"}
MARGIN = " " * 13
WIDTH = 100


class CallLine(Struct, frozen=True):
    step: Step
    role: str
    input_tokens: int | None  # these three are None where the upstream reported no usage
    cached_tokens: int | None
    output_tokens: int | None
    tools: list[str]
    failure: str


class Outcome(Struct, frozen=True):
    result: Result
    version: str
    upstream: str
    model: str
    protocol: str
    findings: list[Finding]
    dollars: float | None  # what the check cost, if the price is known
    calls: list[CallLine]
    learned: list[str]


async def run(plan: CheckPlan, tell: Callable[[Step], None]) -> Outcome:
    target = plan.target
    budget = plan.budget
    transcript = await play(plan.settings, target, plan.script, budget, tell)
    found = findings(transcript, target, budget.prices)
    results = {finding.result for finding in found}
    worst_first: tuple[Result, ...] = ("fail", "unchecked", "pass")
    lines = []
    for turn in transcript.turns:
        lines += [_call_line(turn.step, call, target) for call in turn.calls]
    return Outcome(
        result=next(result for result in worst_first if result in results),
        version=version("foldline"),
        upstream=target.address,
        model=target.model,
        protocol=target.protocol,
        findings=found,
        dollars=budget.dollars if budget.limit or budget.dollars else None,
        calls=lines,
        learned=[lesson.evidence for lesson in transcript.lessons],
    )


def summary(outcome: Outcome) -> Iterator[str]:
    for finding in outcome.findings:
        yield f"{LABELS[finding.result]:{len(MARGIN)}}{finding.claim}"
        yield _paragraph(finding.evidence)
        if finding.advice:
            yield _paragraph(f"To do: {finding.advice}")
    results = [finding.result for finding in outcome.findings]
    tally = (
        f"{results.count('pass')} passed, {results.count('fail')} failed, "
        f"{results.count('unchecked')} not checked."
    )
    yield ""
    yield tally if outcome.dollars is None else f"{tally} It cost {dollars(outcome.dollars)}."


def report(outcome: Outcome) -> str:
    """Markdown. All of it is one indented block, so that nothing quoted is taken for markup."""
    lines = [
        f"foldline {outcome.version}, Python {platform.python_version()}, {platform.system()}",
        f"Upstream: {outcome.upstream}",
        f"Model: {outcome.model}",
        f"Protocol: {outcome.protocol}",
        "",
        *summary(outcome),
        "",
        "Calls to the upstream:",
    ]
    for number, call in enumerate(outcome.calls, 1):
        lines.append(f"{number:2} {call.role or call.step:9}{_described(call)}")
    if outcome.learned:
        lines += ["", "What foldline learned of the upstream:", *outcome.learned]
    return "## foldline check\n\n" + indent(visible("\n".join(lines)), "    ") + "\n"


def _call_line(step: Step, call: Call, target: Target) -> CallLine:
    usage = call.receipt.usage if call.receipt else None
    failure = call.round.failure
    return CallLine(
        step=step,
        role=call.role,
        input_tokens=usage.input if usage else None,
        cached_tokens=usage.cached if usage else None,
        output_tokens=usage.output if usage else None,
        tools=[target.quoted(part.name) for part in call.round.calls],
        failure=told(failure, target) if failure else "",
    )


def _described(call: CallLine) -> str:
    if call.failure:
        return f"failed: {call.failure}"
    used = "no usage"
    if call.input_tokens is not None:
        used = (
            f"{call.input_tokens:,} in, {call.cached_tokens:,} cached, {call.output_tokens:,} out"
        )
    return f"{used}; called {', '.join(call.tools)}" if call.tools else used


def _paragraph(text: str) -> str:
    return fill(
        text, WIDTH, initial_indent=MARGIN, subsequent_indent=MARGIN, break_on_hyphens=False
    )
