"""Writing to a terminal. All text goes through here, so none is taken for an escape."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
import typer

from foldline.proxy.admin.wording import visible

T = TypeVar("T")


def emit(value: T, as_json: bool, for_people: Callable[[T], None]) -> None:
    if as_json:
        print(json.dumps(msgspec.to_builtins(value), indent=2))
    else:
        for_people(value)


def say(text: str = "", *, bold: bool = False, dim: bool = False, err: bool = False) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    text = visible(text).encode(encoding, "backslashreplace").decode(encoding)
    typer.echo(typer.style(text, bold=bold, dim=dim) if bold or dim else text, err=err)


def heading(text: str) -> None:
    say(f"\n{text}", bold=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with `>` is set to the right.

    Lines are never broken, so that an id can be copied. Long values go in the last column.
    """
    lines = [[name.lstrip(">") for name in columns]]
    for row in rows:
        lines.append([" ".join(visible(str(cell)).split()) for cell in row])
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (
            cell.rjust(width) if name.startswith(">") else cell.ljust(width)
            for name, width, cell in zip(columns, widths, line, strict=True)
        )
        say("  ".join(cells).rstrip(), dim=not number)
