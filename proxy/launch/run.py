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

from foldline.proxy.cli.serve import run_loop
from foldline.proxy.config import Settings
from foldline.proxy.http.server import serving
from foldline.proxy.launch import aider, claude, codex, hook, qwen, variables
from foldline.proxy.launch.child import supervise
from foldline.proxy.launch.farewell import farewell
from foldline.proxy.launch.invocation import Invocation, LaunchError
from foldline.proxy.launch.upstreams import INHERITED, Upstreams

AGENTS: dict[str, Callable[[Invocation], None]] = {
    "claude": claude.point,
    "codex": codex.point,
    "opencode": hook.point_opencode,
    "pi": hook.point_pi,
    "qwen": qwen.point,
    "aider": aider.point,
}
LOOPBACK = "127.0.0.1"
DRAIN_SECONDS = 1  # the agent has gone, and the user is waiting for the prompt
HTTP_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
REFUSED, CANNOT_START, NOT_FOUND = 2, 126, 127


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
        return run_loop(_run(private, program, command[1:], settings.upstream if chosen else None))
    except LaunchError as error:
        _say(str(error))
        return REFUSED


async def _run(settings: Settings, program: str, args: Sequence[str], upstream: str | None) -> int:
    async with serving(settings) as services:
        upstreams = Upstreams(services.routes, services.url, os.environ)
        with TemporaryDirectory(prefix="foldline-") as scratch:
            async with upstreams.registrar() as registrar:
                invocation = Invocation(
                    program,
                    list(args),
                    _unproxied(dict(os.environ)),
                    Path.cwd(),
                    Path.home(),
                    Path(scratch),
                    upstreams.via,
                    upstream,
                    registrar,
                )
                AGENTS.get(Path(program).stem.lower(), variables.point)(invocation)
                invocation.env[INHERITED] = upstreams.inherited
                try:
                    code = await supervise(invocation)
                except OSError as error:
                    _say(f"Cannot start {program}: {error.strerror}.")
                    return CANNOT_START
    _say(*invocation.notes, *await asyncio.to_thread(farewell, services.health, upstreams.reused))
    return code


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
