"""Running the agent as if the shell had: it has the terminal, the signals and the exit code."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

from foldline.proxy.launch.invocation import Invocation

FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK")
PASSED_ON = (*FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGCONT")


async def supervise(run: Invocation) -> int:
    """The exit code, as a shell reports it. Raises `OSError` if the program cannot start."""
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object = None) -> None:
        if not children:
            early.append(number)
        # A key's signal goes to the whole foreground group, and twice means "quit" to an agent.
        elif signal.Signals(number).name not in FROM_KEYS or not _in_foreground():
            _send(children[0], number)

    numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, has to stay so for the agent to inherit that.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    for number in heeded:
        signal.signal(number, pass_on)
    children.append(subprocess.Popen([run.program, *run.args], env=run.env, close_fds=False))
    for number in early:
        _send(children[0], number)
    code = await asyncio.to_thread(_wait, children[0])
    for number in heeded:  # one Ctrl-C too many must not cost the log its last writes
        signal.signal(number, signal.SIG_IGN)
    return 128 - code if code < 0 else code


def _send(child: subprocess.Popen[bytes], number: int) -> None:
    # `send_signal` would poll, and so could take the exit status from `_wait`.
    if child.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(child.pid, number)


def _wait(child: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return child.wait()
    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        if _in_foreground():  # the shell takes its terminal back only once we stop too
            os.kill(os.getpid(), signal.SIGSTOP)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
