"""A run from start to end. It has a proxy of its own, and shares only the store with others."""

import asyncio
import logging
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from foldline.proxy.admin.gate import dashboard_link
from foldline.proxy.cli.serve import run_loop
from foldline.proxy.config import Settings
from foldline.proxy.http.server import serving
from foldline.proxy.launch import aider, claude, codex, gemini, hook, qwen, variables
from foldline.proxy.launch.child import supervise
from foldline.proxy.launch.farewell import farewell
from foldline.proxy.launch.invocation import Invocation, LaunchError
from foldline.proxy.launch.tally import Tally
from foldline.proxy.launch.upstreams import INHERITED, Upstreams
from foldline.proxy.launch.way_out import ways_out

AGENTS: dict[str, Callable[[Invocation], None]] = {
    "claude": claude.point,
    "codex": codex.point,
    "gemini": gemini.point,
    "opencode": hook.point_opencode,
    "pi": hook.point_pi,
    "qwen": qwen.point,
    "aider": aider.point,
}
LOOPBACK = "127.0.0.1"
DRAIN_SECONDS = 1  # the agent has gone, and the user is waiting for the prompt
HTTP_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
REFUSED = 2
CANNOT_START = 126
NOT_FOUND = 127


def run(settings: Settings, command: Sequence[str], chosen: bool) -> int:
    """The agent's exit code. `chosen` says that `settings.upstream` was given for this run."""
    program = shutil.which(command[0])
    if program is None:
        _say(f"{command[0]} is not a program on the PATH. Install it, or give its whole path.")
        return NOT_FOUND
    if settings.upstream and not chosen:
        # A subscription's token must not go to whichever upstream `serve` happens to have.
        _say("the agent keeps its own upstream. To use the configured one, pass --upstream.")
    # The screen is the agent's. Faults are told afterwards.
    logging.basicConfig(handlers=[logging.NullHandler()], force=True)
    logging.captureWarnings(True)
    limits = settings.limits.model_copy(update={"drain_seconds": DRAIN_SECONDS})
    private = settings.model_copy(
        update={"host": LOOPBACK, "port": 0, "upstream": None, "limits": limits}
    )
    try:
        return run_loop(_run(private, program, command, settings.upstream if chosen else None))
    except LaunchError as error:
        _say(str(error))
        return REFUSED


async def _run(
    settings: Settings, program: str, command: Sequence[str], upstream: str | None
) -> int:
    tally = Tally()
    async with serving(settings) as services:
        services.health.watchers.append(tally.note)
        upstreams = Upstreams(services.routes, services.url, os.environ)
        with TemporaryDirectory(prefix="foldline-") as scratch:
            async with upstreams.registrar() as registrar:
                invocation = Invocation(
                    program,
                    list(command[1:]),
                    _environment(settings),
                    Path.cwd(),
                    Path.home(),
                    Path(scratch),
                    upstreams.via,
                    upstream,
                    registrar,
                )
                AGENTS.get(Path(program).stem.lower(), variables.point)(invocation)
                services.setups = invocation.setups
                invocation.env[INHERITED] = upstreams.inherited
                _say(f"dashboard, while this runs: {dashboard_link(services.url, services)}")
                try:
                    code = await supervise(invocation)
                except OSError as error:
                    _say(f"Cannot start {program}: {error.strerror}.")
                    return CANNOT_START
        await services.sessions.flush()
        ways = await ways_out(services.store, tally.outgrown, _own_options(command), command)
    closing = await asyncio.to_thread(farewell, services.health, tally, upstreams.reused)
    _say(*invocation.notes, *ways, *closing)
    return code


def _own_options(command: Sequence[str]) -> list[str]:
    """What the user typed between `foldline run` and the agent's command."""
    typed = sys.argv[2 : -len(command)]
    return [option for option in typed if option != "--"]


def _environment(settings: Settings) -> dict[str, str]:
    env = _unproxied(dict(os.environ))
    if "://" not in settings.db:  # so that `foldline status --line` finds this run's store
        env["FOLDLINE_DB"] = str(Path(settings.db).expanduser().absolute())
    return env


def _unproxied(env: dict[str, str]) -> dict[str, str]:
    """An HTTP proxy cannot reach our loopback. The private proxy uses it in the agent's stead."""
    if any(value for name, value in env.items() if name.lower() in HTTP_PROXIES):
        exempt = env.get("no_proxy") or env.get("NO_PROXY")
        if exempt != "*":
            env["no_proxy"] = env["NO_PROXY"] = f"{exempt},{LOOPBACK}" if exempt else LOOPBACK
    return env


def _say(*lines: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        for line in lines:
            print(f"foldline: {line}", file=sys.stderr, flush=True)
