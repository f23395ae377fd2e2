"""The output of `show`, `search`, `export` and the commands that change a session."""

import sys

from foldline.proxy.admin.log.changes import Changed
from foldline.proxy.admin.log.export import export
from foldline.proxy.admin.log.originals import Hits, Shown
from foldline.proxy.admin.wording import when
from foldline.proxy.cli.printing import heading, say, table
from foldline.proxy.services import Services


def print_shown(shown: Shown) -> None:
    say(f"{shown.ref}  {shown.kind}  {when(shown.time)}  {shown.session}", bold=True)
    for part in shown.parts:
        if len(shown.parts) > 1 or part.name or not part.text:
            heading(f"{part.ref}  {part.kind} {part.name}".strip())
        say(part.text)
    if shown.children:
        say(f"It took in {', '.join(shown.children)}.")
    if shown.original_count:
        heading(f"It stands for {shown.original_count:,} messages")
        rows = ((o.ref, o.role, f"{o.tokens:,}", o.preview) for o in shown.originals)
        table((">Ref", "Role", ">Tokens", "Opening"), rows)
        if len(shown.originals) < shown.original_count:
            say("For the others, use --offset or --limit.")


def print_hits(found: Hits) -> None:
    for hit in found.hits:
        say(f"{hit.session} {hit.ref}  {hit.kind}  {when(hit.time)}", bold=True)
        say(f"  {hit.preview}")
    if not found.hits:
        say("Nothing matches.")


def print_change(changed: Changed) -> None:
    say(f"{changed.session}: {changed.result}")


async def print_export(services: Services, session: str, format: str, branch: str) -> None:
    async for chunk in export(services, session, format, branch):
        sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
