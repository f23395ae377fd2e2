"""The subcommands. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from foldline.proxy.cli.dispatch import Commands

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Db = Annotated[str | None, Option(metavar="PATH_OR_URL", help="SQLite file or postgresql:// URL.")]
Config = Annotated[
    Path | None, Option(envvar="FOLDLINE_CONFIG", metavar="FILE", help="YAML settings.")
]
Window = Annotated[int | None, Option(metavar="N", help="The model's window, in tokens.")]
Profile = Annotated[
    str | None, Option(metavar="NAME", help="lean, balanced (the default) or careful.")
]
Upstream = Annotated[
    str | None, Option(metavar="URL", help="The base URL that the agent used before.")
]
Engines = Annotated[
    str | None,
    Option(metavar="A,B", help="digest, fold, acp (the defaults), continuity, plug-ins; or none."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Session = Annotated[str, Argument(help="Its id, the start of its id, or the agent's name for it.")]
Branch = Annotated[str, Option(metavar="REF", help="Use the branch through this ref.")]
Offset = Annotated[int, Option(min=0, max=10**9, metavar="N", help="Skip this many.")]
Limit = Annotated[int, Option(min=1, max=10**9, metavar="N", help="List at most this many.")]


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  foldline {line}" for line in lines)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"foldline {version('foldline')}")
        raise typer.Exit


@app.callback(
    epilog=examples(
        "serve --upstream https://api.deepseek.com",
        "run -- claude",
        "replay ~/.claude/projects/*/*.jsonl",
        "status",
        "search 'connection refused'",
    )
)
def main(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Let any LLM agent work for as long as it likes, for less."""


@app.command(
    epilog=examples(
        "serve",
        "serve --upstream http://localhost:11434/v1 --window 32768",
        "serve --engines digest --profile lean",
    )
)
def serve(
    port: Annotated[int | None, Option(metavar="N", help="Default: 8787.")] = None,
    host: Annotated[str | None, Option(metavar="ADDRESS", help="Default: 127.0.0.1.")] = None,
    upstream: Upstream = None,
    db: Db = None,
    window: Window = None,
    engines: Engines = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Run the proxy and its dashboard."""
    from foldline.proxy.cli.serve import serve
    from foldline.proxy.config import load

    flags = {"port": port, "host": host, "upstream": upstream, "db": db, "window": window}
    serve(load(config, engines=engines, profile=profile, **flags))


@app.command(
    context_settings={"allow_interspersed_args": False},
    epilog=examples("run -- claude", "run --profile lean -- codex exec 'Fix the tests'"),
)
def run(
    command: Annotated[list[str], Argument(help="The agent, with its own arguments.")],
    upstream: Upstream = None,
    db: Db = None,
    window: Window = None,
    engines: Engines = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Run an agent behind the proxy."""
    from foldline.proxy.config import load
    from foldline.proxy.launch.run import run

    flags = {"upstream": upstream, "db": db, "window": window}
    settings = load(config, engines=engines, profile=profile, **flags)
    raise typer.Exit(run(settings, command, upstream is not None))


@app.command(
    epilog=examples(
        "status",
        "status --filter 'codex shop'",
        "status --by day",
        "status my-task",
        "status --line",
    )
)
def status(
    session: Annotated[str | None, Argument(help="Describe this session in full.")] = None,
    line: Annotated[bool, Option("--line", help="Print one line, for a status bar.")] = False,
    filter: Annotated[
        str, Option(metavar="WORDS", help="By prompt, folder, agent, model, day or id.")
    ] = "",
    by: Annotated[
        Literal["day", "model", "agent", "credential"] | None, Option(help="Print totals.")
    ] = None,
    limit: Limit = 20,
    offset: Offset = 0,
    branch: Branch = "",
    json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List sessions with what they saved, or describe one."""
    from foldline.proxy.cli.printing import emit, say

    if sum(map(bool, (session or line, filter, by))) > 1 or (line and json):
        raise typer.BadParameter("--filter and --by each stand alone, and --line takes no --json.")
    if line:
        from foldline.proxy.cli.line import status_line

        return say(status_line(session, db, config))

    from foldline.proxy.cli import status
    from foldline.proxy.cli.store import existing, with_services, with_store

    settings = existing(config, db)
    if by:
        return emit(with_store(settings, status.totals, by), json, status.print_totals)
    if session is None:
        page = with_store(settings, status.sessions, filter, limit, offset)
        return emit(page, json, status.print_overview)

    from foldline.proxy.admin.log.inspection import describe

    described = with_services(settings, describe, session, branch, limit, offset)
    return emit(described.flat(), json, lambda _: status.print_session(described))


@app.command(
    epilog=examples(
        "show my-task m00012",
        "show my-task b3",
        "show my-task --turn 40",
        "show my-task --turn 40 --find 'use tabs'",
        "show my-task --turn 40 --raw > request.json",
    )
)
def show(
    session: Session,
    ref: Annotated[
        str | None, Argument(help="A message (m00012), its part (m00012.2) or a block (b3).")
    ] = None,
    turn: Annotated[
        int | None, Option(min=1, metavar="N", help="Show what the model got on this turn.")
    ] = None,
    round: Annotated[
        int | None, Option(min=1, metavar="N", help="Of that turn's requests. Default: the last.")
    ] = None,
    find: Annotated[str, Option(metavar="WORDS", help="Say whether these were in view.")] = "",
    raw: Annotated[bool, Option("--raw", help="Print only the turn's exact request.")] = False,
    limit: Limit = 50,
    offset: Offset = 0,
    json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Print a message, a block and what it stands for, or a turn."""
    if (ref is None) == (turn is None):
        raise typer.BadParameter("Give either a ref or --turn N.")
    if turn is None and (round or find or raw):
        raise typer.BadParameter("--round, --find and --raw need --turn N.")

    from foldline.proxy.admin.history import turns
    from foldline.proxy.admin.log import originals
    from foldline.proxy.cli.printing import emit
    from foldline.proxy.cli.store import existing, with_services
    from foldline.proxy.cli.text import print_request, print_shown, print_turn

    settings = existing(config, db)
    if turn is None:
        shown = with_services(settings, originals.show, session, ref, offset, limit)
        emit(shown, json, print_shown)
    elif raw:
        print_request(with_services(settings, turns.sent_round, session, turn, round or 0))
    else:
        asked = (session, turn, round or 0, find, offset, limit)
        emit(with_services(settings, turns.show_turn, *asked), json, print_turn)


@app.command(epilog=examples("search connection refused", "search parse_args --session my-task"))
def search(
    query: Annotated[list[str], Argument(help="Words, names, paths or an id.")],
    session: Annotated[str, Option(metavar="ID", help="Search only this session.")] = "",
    limit: Limit = 20,
    offset: Offset = 0,
    json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Search every stored message and summary."""
    from foldline.proxy.admin.log.searching import search
    from foldline.proxy.cli.printing import emit
    from foldline.proxy.cli.store import existing, with_services
    from foldline.proxy.cli.text import print_hits

    found = with_services(existing(config, db), search, " ".join(query), session, limit, offset)
    emit(found, json, print_hits)


@app.command(epilog=examples('compress my-task m00012 m00087 --summary "$(cat notes.md)"'))
def compress(
    session: Session,
    start: Annotated[str, Argument(metavar="FROM", help="The first ref.")],
    end: Annotated[str, Argument(metavar="TO", help="The last ref.")],
    summary: Annotated[str, Option(metavar="TEXT", help="What the model sees in their place.")],
    topic: Annotated[str, Option(metavar="TEXT", help="A few words to list it by.")] = "",
    branch: Branch = "",
    json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Replace a range of messages with your own summary."""
    from foldline.proxy.admin.log.changes import compress
    from foldline.proxy.cli.printing import emit
    from foldline.proxy.cli.store import existing, with_services
    from foldline.proxy.cli.text import print_change

    asked = (session, start, end, summary, topic, branch)
    emit(with_services(existing(config, db), compress, *asked), json, print_change)


@app.command(epilog=examples("fold my-task"))
def fold(
    session: Session, branch: Branch = "", json: Json = False, db: Db = None, config: Config = None
) -> None:
    """Ask for a fold at the session's next request."""
    from foldline.proxy.admin.log.changes import fold
    from foldline.proxy.cli.printing import emit
    from foldline.proxy.cli.store import existing, with_services
    from foldline.proxy.cli.text import print_change

    emit(with_services(existing(config, db), fold, session, branch), json, print_change)


@app.command(epilog=examples("export my-task > handover.md", "export my-task --format jsonl"))
def export(
    session: Session,
    format: Annotated[
        Literal["markdown", "jsonl"],
        Option(help="markdown: summaries and the live tail. jsonl: the complete log."),
    ] = "markdown",
    branch: Branch = "",
    db: Db = None,
    config: Config = None,
) -> None:
    """Print a session to start a new one from, or its whole log."""
    from foldline.proxy.cli.store import existing, with_services
    from foldline.proxy.cli.text import print_export

    with_services(existing(config, db), print_export, session, format, branch)


@app.command(epilog=examples("delete my-task", "delete my-task --yes"))
def delete(
    session: Session,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask, even at a terminal.")] = False,
    json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Delete a session and all of its text."""
    from foldline.proxy.admin.log.changes import delete
    from foldline.proxy.cli.printing import emit
    from foldline.proxy.cli.store import confirmed, existing, with_services
    from foldline.proxy.cli.text import print_change

    settings = existing(config, db)
    emit(with_services(settings, delete, confirmed(settings, session, yes)), json, print_change)


@app.command(
    epilog=examples(
        "replay ~/.claude/projects/*/*.jsonl",
        "replay ~/.codex/sessions/*/*/*/*.jsonl --profile lean",
        "replay chat.json --model claude-sonnet-4-5",
    )
)
def replay(
    files: Annotated[
        list[Path],
        Argument(readable=False, help="Agents' session logs, or JSON with `messages`."),
    ],
    model: Annotated[
        str | None, Option(metavar="NAME", help="Use this model's prices, not the recorded one's.")
    ] = None,
    window: Window = None,
    profile: Profile = None,
    json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Estimate the saving on recorded sessions, offline."""
    from foldline.proxy.cli.replay import replay
    from foldline.proxy.config import load

    replay(load(config, db=db, window=window, profile=profile), files, model, json)


@app.command(
    epilog=examples(
        "check --upstream https://api.deepseek.com --model deepseek-chat",
        "check --upstream http://localhost:8080/v1 --model local --yes --report check.md",
        "check --upstream https://llm.example.com/v1 --model big --key-env MY_KEY --max-cost 0.25",
    )
)
def check(
    model: Annotated[str, Option(metavar="NAME", help="As the upstream spells it.")],
    upstream: Upstream = None,
    protocol: Annotated[
        Literal["chat", "messages", "responses", "gemini"] | None,
        Option(help="Default: the vendor's own, or else chat."),
    ] = None,
    key_env: Annotated[
        str | None, Option(metavar="NAME", help="The environment variable that holds your key.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(metavar="DOLLARS", help="Stop before spending more. Default: 1.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before spending.")] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a report for a bug tracker.")
    ] = None,
    window: Window = None,
    json: Json = False,
    config: Config = None,
) -> None:
    """Try foldline on your own provider, with a short paid session."""
    from foldline.proxy.cli.check import check
    from foldline.proxy.config import load

    settings = load(config, upstream=upstream, window=window, port=0)
    raise typer.Exit(check(settings, model, protocol, key_env, max_cost, yes, report, json))
