"""Claude Code: `ANTHROPIC_BASE_URL`, which the `env` of any settings file overrides."""

import json
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from foldline.proxy.config import merged
from foldline.proxy.http.routes import BUILT_IN
from foldline.proxy.launch.files import Table, parse, read_json, table
from foldline.proxy.launch.invocation import Invocation, LaunchError
from foldline.proxy.request.client_limits import CLAUDE_CODE, Setup
from foldline.proxy.wire.values import number

BASE = "ANTHROPIC_BASE_URL"
PLATFORMS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "GATEWAY")
AMOUNT = re.compile(r"(\d{1,12}(?:\.\d+)?)([km]?)")
UNITS = {"": 1, "k": 1000, "m": 1_000_000}
SMALLEST_WINDOW = 100_000  # it raises any smaller one to this
MANAGED = Path(
    {
        "darwin": "/Library/Application Support/ClaudeCode",
        "win32": "C:/Program Files/ClaudeCode",
    }.get(sys.platform, "/etc/claude-code")
)


def point(run: Invocation) -> None:
    given = _given(run)
    managed = _managed()
    saved = _saved(run) | table(given, "env")
    env = run.env | saved | managed
    for switch in (f"CLAUDE_CODE_USE_{platform}" for platform in PLATFORMS):
        if str(env.get(switch)).lower() in ("1", "true", "yes", "on"):
            raise LaunchError(
                f"{switch} is set, and foldline cannot stand in for that platform's API or "
                "sign-in. Unset it, or run Claude Code without foldline."
            )
    if BASE in managed:
        raise LaunchError(
            f"The managed settings in {MANAGED} fix {BASE}. Ask their administrator to point it "
            "at `foldline serve`."
        )
    run.setups[CLAUDE_CODE] = _setup(run, given, env)
    upstream = run.upstream or str(env.get(BASE) or BUILT_IN["anthropic"])
    run.env[BASE] = run.via(upstream)
    if urlsplit(upstream).hostname == urlsplit(BUILT_IN["anthropic"]).hostname:
        # Some versions send every tool's schema whole when they see another host.
        run.env.setdefault("ENABLE_TOOL_SEARCH", "true")
    if BASE in saved:
        given = merged(given, {"env": {BASE: run.env[BASE]}})
    if given:
        # A file, because the user's own settings may hold a key and arguments are public.
        run.args[:0] = ["--settings", str(run.write("settings.json", json.dumps(given)))]
        if not run.has("-p", "--print"):
            run.notes.append(
                "the --settings file in Claude Code's resume command was this run's own. "
                "Leave it out: foldline run -- claude --resume"
            )


def _setup(run: Invocation, given: Table, env: Table) -> Setup:
    """Where the user has told it to compact."""
    settings = read_json(run.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json") | given
    window = int(_amount(env.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW")))
    window = window or number(settings.get("autoCompactWindow"))
    percent = _amount(env.get("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")) or 100
    return Setup(max(window, SMALLEST_WINDOW) if window else None, share=percent / 100)


def _amount(value: object) -> float:
    """0 unless it is a number, such as 250000 or 250k."""
    found = AMOUNT.fullmatch(str(value).strip().lower().replace(",", "").replace("_", ""))
    return float(found[1]) * UNITS[found[2]] if found else 0


def _given(run: Invocation) -> Table:
    """Claude Code reads only one `--settings`, so ours has to carry the user's."""
    value = run.take("--settings")
    if value is None:
        return {}
    if value.lstrip().startswith("{"):
        return parse(value, json.loads, "--settings")
    if not (run.cwd / value).exists():
        raise LaunchError(f"--settings names {value}, which does not exist.")
    return read_json(run.cwd / value)


def _managed() -> Table:
    files = [MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/*.json"))]
    return _env(files)


def _saved(run: Invocation) -> Table:
    chosen = run.value("--setting-sources")
    sources = ["user", "project", "local"] if chosen is None else chosen.replace(" ", "").split(",")
    state = read_json(run.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json")
    user = run.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    nearby = [
        ("project", run.cwd / ".claude/settings.json"),
        ("local", run.cwd / ".claude/settings.local.json"),
        ("local", run.repository() / ".claude/settings.local.json"),
    ]
    project = _env([path for source, path in nearby if source in sources and path != user])
    if BASE in project and not (run.upstream or _trusted(run, state)):
        # Following it would send the user's key wherever a cloned repository says.
        raise LaunchError(
            f"This folder's .claude settings set {BASE}, and Claude Code does not trust the "
            "folder yet. Run `claude` here once and accept it, or pass --upstream URL."
        )
    return table(state, "env") | _env([user] if "user" in sources else []) | project


def _trusted(run: Invocation, state: Table) -> bool:
    folders = run.upwards()
    if (run.repository() / ".git").exists():
        folders = folders[: folders.index(run.repository()) + 1]
    projects = (table(state, "projects", folder.as_posix()) for folder in folders)
    return run.has("-p", "--print") or any(p.get("hasTrustDialogAccepted") for p in projects)


def _env(files: list[Path]) -> Table:
    return {name: value for path in files for name, value in table(read_json(path), "env").items()}
