"""Running a command, and ending one that cannot go on with one clear message."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from getopt import GetoptError, gnu_getopt
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup


class Commands(TyperGroup):
    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        if words[:1] == ["status"] and "--line" in words:
            with suppress(GetoptError), _explained():
                _print_line(words[1:])
                sys.exit(0)
        return super().main(args, *more, **options)

    def invoke(self, ctx: Any) -> Any:
        with _explained():
            return super().invoke(ctx)


def _print_line(words: list[str]) -> None:
    """Typer takes longer to read options than a status bar can wait. It gets only unusual ones."""
    pairs, sessions = gnu_getopt(words, "", ["line", "db=", "config="])
    if len(sessions) > 1:
        raise GetoptError("more than one session")
    from foldline.proxy.cli.line import status_line
    from foldline.proxy.cli.printing import say

    given = dict(pairs)
    config = given.get("--config") or os.environ.get("FOLDLINE_CONFIG")
    say(
        status_line(next(iter(sessions), None), given.get("--db"), Path(config) if config else None)
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise  # under `| head`, Typer leaves quietly
    except Exception as error:
        # Imported only now, so that `--help` does not wait for them.
        from foldline.engines.core.errors import FoldlineError
        from foldline.proxy.cli.printing import say

        if not isinstance(error, FoldlineError | OSError | UnicodeError):
            raise
        say(f"foldline: {error}", err=True)
        sys.exit(1)
