"""The `foldline` command."""

from foldline.proxy.cli.commands import app

__all__ = ["app"]
