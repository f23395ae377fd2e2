"""An agent's command line and environment, on their way to being pointed at the proxy."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from foldline.engines.core.errors import FoldlineError
from foldline.proxy.request.client_limits import Setup

ANSWER_SECONDS = 60


class LaunchError(FoldlineError):
    pass


@dataclass(slots=True)
class Invocation:
    """The module of each agent has a `point(invocation)` that edits `args` and `env`."""

    program: str
    args: list[str]
    env: dict[str, str]
    cwd: Path
    home: Path
    scratch: Path  # private, and deleted after the run
    via: Callable[[str], str]  # from an upstream's URL to the one that reaches it through the proxy
    upstream: str | None = None  # named by the user, in place of the agent's own
    registrar: str = ""  # `via` over HTTP
    notes: list[str] = field(default_factory=list)  # told after the run, when the screen is free
    setups: dict[str, Setup] = field(default_factory=dict)  # where the user has it compact

    @property
    def options(self) -> list[str]:
        """The arguments before any `--`."""
        return self.args[: self.args.index("--")] if "--" in self.args else self.args

    def has(self, *flags: str) -> bool:
        return any(arg in flags for arg in self.options)

    def find(self, *flags: str) -> list[tuple[slice, str]]:
        """Each use of a flag that takes a value: where it is in `args`, and the value."""
        found = []
        options = self.options
        joined = [f"{flag}=" for flag in flags] + [flag for flag in flags if len(flag) == 2]
        for at, arg in enumerate(options):
            if arg in flags:
                found += [(slice(at, at + 2), value) for value in options[at + 1 : at + 2]]
            elif start := next(filter(arg.startswith, joined), None):
                found.append((slice(at, at + 1), arg.removeprefix(start)))
        return found

    def value(self, *flags: str) -> str | None:
        found = self.find(*flags)
        return found[-1][1] if found else None

    def take(self, *flags: str) -> str | None:
        """Remove a flag, and return its last value."""
        value = self.value(*flags)
        for where, _ in reversed(self.find(*flags)):
            del self.args[where]
        return value

    def folder(self, variable: str, default: str) -> Path:
        """Where the agent keeps its own files."""
        return self.cwd / given if (given := self.env.get(variable)) else self.home / default

    def upwards(self) -> list[Path]:
        return [self.cwd, *self.cwd.parents]

    def repository(self) -> Path:
        return next((folder for folder in self.upwards() if (folder / ".git").exists()), self.cwd)

    def write(self, name: str, text: str) -> Path:
        path = self.scratch / name
        path.write_text(text, encoding="utf-8")
        return path

    def ask(self, *args: str) -> subprocess.CompletedProcess[str]:
        """Run one of the agent's own subcommands, unseen."""
        try:
            return subprocess.run(
                [self.program, *args],
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=ANSWER_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LaunchError(f"Cannot ask the agent for its set-up: {error}") from None
