"""The `foldline` command. Each subcommand imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Let any LLM agent work for as long as it likes, for less."""


@app.command()
def serve(
    port: int | None = None,
    host: str | None = None,
    upstream: str | None = None,
    db: str | None = None,
    window: int | None = None,
    engines: str | None = None,
    profile: str | None = None,
    config: Annotated[Path | None, typer.Option(envvar="FOLDLINE_CONFIG")] = None,
) -> None:
    """Run the proxy."""
    from proxy.cli.serve import serve
    from proxy.config import load

    flags = {"port": port, "host": host, "upstream": upstream, "db": db, "window": window}
    serve(load(config, engines=engines, profile=profile, **flags))
