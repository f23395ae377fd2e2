"""Ending a command that cannot go on with one clear message."""

from typing import Any

import typer
from typer.core import TyperGroup


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, BrokenPipeError):
            raise  # under `| head`, Typer leaves quietly
        except Exception as error:
            # Imported only now, so that `--help` does not wait for them.
            from foldline.engines.core.errors import FoldlineError
            from foldline.proxy.cli.printing import say

            if not isinstance(error, FoldlineError | OSError | UnicodeError):
                raise
            say(f"foldline: {error}", err=True)
            raise typer.Exit(1) from None
