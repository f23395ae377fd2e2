"""How to carry on with a history that has outgrown its model.

Behind foldline an agent never compacts, so the command to resume that it prints would send the
model more than it can take.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from foldline.engines.economics.report import Report
from foldline.storage.store import Store, StoreError

# For each agent, what resumes a session by its id, and what resumes the latest.
RESUMING = {
    "claude": ("--resume", "--continue"),
    "codex": ("resume", "resume --last"),
    "gemini": (None, "--resume latest"),
    "opencode": ("--session", "--continue"),
    "pi": (None, "--continue"),
    "qwen": (None, "--continue"),
    "aider": (None, "--restore-chat-history"),
}
OWN_OPTIONS = "    add any options of this run that chose the agent's provider, profile or model."
MOST_SESSIONS = 3
STORE_OPTIONS = ("--db", "--config")
SECRETS = re.compile(r"(?<=://)[^/]*(?=@)|(?<=\?).+")  # a URL's user and password, and its query


async def ways_out(
    store: Store, outgrown: Mapping[str, Report], options: Sequence[str], command: Sequence[str]
) -> list[str]:
    """`options` are foldline's own for this run, and `command` is the agent's."""
    options = [SECRETS.sub("...", option) for option in options]
    # The agent's options are not repeated, since they may hold keys or a prompt.
    reminder = [OWN_OPTIONS] if any(word.startswith("-") for word in command) else []
    lines = []
    for session, report in list(outgrown.items())[-MOST_SESSIONS:]:
        try:
            listing = await store.listing(session)
        except StoreError:
            listing = None  # the store's fault is told with the others
        name = listing.identity.name if listing else ""
        resume = shlex.join(["foldline", "run", *options, "--", *_resuming(name, command)])
        export = shlex.join(["foldline", "export", session, *_store_options(options)])
        lines += [
            f"this history ({report.history_tokens:,} tokens) has outgrown the model "
            f"({report.window:,}), so it may not resume without foldline.",
            f"  to resume: {resume}",
            *reminder,
            f"  to leave for good: {export} > handover.md, and start a session from that file.",
        ]
    return lines


def _resuming(name: str, command: Sequence[str]) -> list[str]:
    program = command[0]
    agent = Path(program).stem.lower()
    if agent not in RESUMING:
        return [program, "..."]
    by_id, latest = RESUMING[agent]
    start = [program]
    if agent == "codex" and {"exec", "e"} & set(command):
        start.append("exec")
    if by_id and name:
        return [*start, by_id, name]
    return [*start, *latest.split()]


def _store_options(options: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for at, option in enumerate(options):
        if option in STORE_OPTIONS:
            kept += options[at : at + 2]
        elif option.partition("=")[0] in STORE_OPTIONS:
            kept.append(option)
    return kept
