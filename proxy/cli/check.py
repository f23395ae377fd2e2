"""`foldline check`. The plan, the question and progress go to stderr, and the result to stdout."""

import asyncio
import logging
from math import isfinite
from pathlib import Path

import typer

from foldline.proxy.admin.wording import dollars
from foldline.proxy.check.budget import MOST_INPUT, MOST_OUTPUT
from foldline.proxy.check.outcome import Outcome, report, run, summary
from foldline.proxy.check.plan import CheckPlan, plan_for
from foldline.proxy.check.playing import Step
from foldline.proxy.check.target import target_of
from foldline.proxy.cli.printing import emit, say
from foldline.proxy.config import ConfigError, Settings

EXIT_CODES = {"pass": 0, "fail": 1, "unchecked": 3}
STEPS: dict[Step, str] = {
    "start": "Starting a session",
    "rewrite": "Rewriting its view",
    "recall": "Asking for a fact that has left the view",
    "fold": "Folding",
}


def check(
    settings: Settings,
    model: str,
    protocol: str | None,
    key_env: str | None,
    max_cost: float | None,
    yes: bool,
    report_file: Path | None,
    as_json: bool,
) -> int:
    """Gives the exit code."""
    if settings.upstream is None:
        raise ConfigError("Give --upstream URL: the base URL that your agent uses.")
    if max_cost is not None and not (isfinite(max_cost) and max_cost > 0):
        raise typer.BadParameter("--max-cost needs a number of dollars above 0, such as 0.25.")
    target = target_of(settings.upstream, model, protocol, key_env)
    plan = asyncio.run(plan_for(target, settings, max_cost))
    _announce(plan)
    if not (yes or _agreed()):
        say("The model was not called. To start without the question, give --yes.", err=True)
        return EXIT_CODES["unchecked"]
    if report_file:
        report_file.open("a").close()  # a bad path must show before money is spent
    logging.getLogger("foldline").addHandler(logging.NullHandler())  # the findings tell of faults
    outcome = asyncio.run(run(plan, lambda step: say(f"{STEPS[step]}…", dim=True, err=True)))
    say(err=True)
    emit(outcome, as_json, _print_outcome)
    if report_file:
        report_file.write_text(report(outcome), encoding="utf-8")
        say(f"The report is in {report_file}. It holds no key.", err=True)
    return EXIT_CODES[outcome.result]


def _announce(plan: CheckPlan) -> None:
    target = plan.target
    say(f"Checking {target.model} at {target.address}, in {target.dialect.title}.", err=True)
    if target.key_env:
        say(f"The key in {target.key_env} goes to that address and no other.", err=True)
    else:
        say("No key is sent. If one is needed, name its variable with --key-env.", err=True)
    tokens = f"{MOST_INPUT:,} input and {MOST_OUTPUT:,} output tokens"
    if plan.budget.limit is None:
        cost = f"This model's price is unknown. The check uses at most {tokens}."
    else:
        cost = f"The check costs at most {dollars(plan.budget.limit)}, and uses at most {tokens}."
    say(cost, bold=True, err=True)


def _agreed() -> bool:
    try:
        return typer.confirm("Start?", err=True)
    except typer.Abort:
        say(err=True)
        return False


def _print_outcome(outcome: Outcome) -> None:
    for line in summary(outcome):
        say(line)
