"""Writing to a terminal. All text goes through here, so none is taken for markup or an escape."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.admin.wording import visible

T = TypeVar("T")

PIPE_WIDTH = 100_000  # a pipe gets whole lines


def emit(value: T, as_json: bool, for_people: Callable[[T], None]) -> None:
    if as_json:
        print(json.dumps(msgspec.to_builtins(value), indent=2))
    else:
        for_people(value)


def say(text: str = "", style: str = "", *, err: bool = False) -> None:
    _console(err).print(Text(_plain(text), style), soft_wrap=True)


def heading(text: str) -> None:
    say(f"\n{text}", "bold")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with `>` is set to the right."""
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        right = name.startswith(">")
        drawn.add_column(
            name.lstrip(">"), justify="right" if right else "left", no_wrap=right, overflow="fold"
        )
    for row in rows:
        drawn.add_row(*(Text(_plain(str(cell))) for cell in row))
    _console().print(drawn)


def _plain(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def _console(err: bool = False) -> Console:
    return Console(stderr=err, width=None if sys.stdout.isatty() else PIPE_WIDTH)
