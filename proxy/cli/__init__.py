"""The `foldline` command."""

from proxy.cli.commands import app

__all__ = ["app"]
