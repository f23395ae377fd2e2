"""`foldline replay`."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import typer
from msgspec import Struct
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from foldline.engines.economics.report import Totals
from foldline.proxy.admin.figures import BASELINE, Figures
from foldline.proxy.admin.wording import money, short, visible
from foldline.proxy.cli.printing import emit, say, table
from foldline.proxy.cli.status import explain_baseline, saving
from foldline.proxy.config import Settings
from foldline.proxy.http.server import started
from foldline.proxy.replay.files import read_recording
from foldline.proxy.replay.player import Player, RecordedClock, Replayed
from foldline.proxy.replay.recording import BadRecording
from foldline.proxy.replay.script import Script

RECORDED = "the usage that the log records"
LIMITS = (
    "With is an estimate: replies are as recorded, only the digest runs, and lookups that a model "
    "might have made are not billed."
)


class Outcome(Struct):
    replays: list[Replayed]
    totals: Figures
    failures: list[str]
    baseline_is: str


def replay(settings: Settings, files: Sequence[Path], model: str | None, as_json: bool) -> None:
    """A file that cannot be replayed does not stop the others."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=False) as progress:
        outcome = asyncio.run(_replay(settings, files, model, progress))
    emit(outcome, as_json, _print_outcome)
    for failure in outcome.failures:
        say(f"foldline: {failure}", err=True)
    if outcome.failures:
        raise typer.Exit(1)


async def _replay(
    settings: Settings, files: Sequence[Path], model: str | None, progress: Progress
) -> Outcome:
    clock = RecordedClock()
    replays = []
    failures = []
    files = list({path.resolve(): path for path in files}.values())
    task = progress.add_task("", total=len(files))
    async with started(settings, clock) as services:
        for done, path in enumerate(files):
            progress.update(task, completed=done, description=visible(path.name)[:40])
            try:
                script = Script(read_recording(path), model, clock())
            except BadRecording as bad:
                failures.append(f"{path} {bad}")
                continue
            advance = partial(progress.advance, task, 1 / len(script))
            replays.append(await Player(services, clock, script).play(path, advance))
    label = f"Replayed {len(replays)} of {len(files)}"
    progress.update(task, completed=len(files), description=label, visible=bool(replays))
    sums = []
    for name in Totals.__struct_fields__:
        sums.append(sum(getattr(replayed.session, name) for replayed in replays))
    return Outcome(replays, Figures.of(Totals(*sums)), failures, _baseline_is(replays))


def _baseline_is(replays: Sequence[Replayed]) -> str:
    if all(replayed.has_usage for replayed in replays):
        return RECORDED
    if any(replayed.has_usage for replayed in replays):
        return f"{RECORDED}, or else {BASELINE}"
    return BASELINE


def _print_outcome(outcome: Outcome) -> None:
    if not outcome.replays:
        return
    rows = []
    for replayed in outcome.replays:
        session = replayed.session
        sums = money(session)
        about = (short(replayed.window), session.model or "unknown", session.id)
        rows.append((session.turns, sums.baseline, sums.cost, sums.saved, sums.share, *about))
    table((">Turns", ">Without", ">With", ">Saved", ">", ">Window", "Model", "Session"), rows)
    say()
    for replayed in outcome.replays:
        if replayed.notes:
            say(f"{replayed.file}: {' '.join(replayed.notes)}")
    say(saving(outcome.totals), bold=True)
    sessions = [replayed.session for replayed in outcome.replays]
    explain_baseline(*sessions, baseline=outcome.baseline_is)
    say(LIMITS, dim=True)
    say("To see what was removed, run `foldline serve` and open the dashboard link.")
