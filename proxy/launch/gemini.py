"""Gemini CLI: a variable names the base URL, and which variable depends on the sign-in."""

import re
import sys
from functools import reduce
from pathlib import Path
from uuid import uuid4

from foldline.proxy.config import merged
from foldline.proxy.http.routes import BUILT_IN
from foldline.proxy.launch.files import Table, read_dotenv, read_jsonc, table
from foldline.proxy.launch.invocation import Invocation, LaunchError

SYSTEM_VARIABLE = "GEMINI_CLI_SYSTEM_SETTINGS_PATH"
DEFAULTS_VARIABLE = "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"
SYSTEM = {
    "darwin": "/Library/Application Support/GeminiCli/settings.json",
    "win32": "C:/ProgramData/gemini-cli/settings.json",
}.get(sys.platform, "/etc/gemini-cli/settings.json")
OVERRIDE = "GEMINI_CLI_AUTH_OVERRIDE"
HEADERS = "GEMINI_CLI_CUSTOM_HEADERS"
SESSION_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}")  # not `latest`, or a place in a list
OTHER_STARTS = ("-r", "--resume", "--session-", "--acp", "--experimental-acp")
BY_KEY = "gemini-api-key"
BY_VERTEX = "vertex-ai"
BASES = {
    BY_KEY: "GOOGLE_GEMINI_BASE_URL",
    "gateway": "GOOGLE_GEMINI_BASE_URL",
    BY_VERTEX: "GOOGLE_VERTEX_BASE_URL",
}
# These call no model, and need no sign-in.
COMMANDS = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook")
NO_MODEL = ("-h", "--help", "-v", "--version", "--list-sessions", "--list-extensions")


def point(run: Invocation) -> None:
    if run.has(*NO_MODEL) or (run.args and run.args[0] in COMMANDS):
        return
    home = Path(run.env.get("GEMINI_CLI_HOME") or run.home)
    system = Path(run.env.get(SYSTEM_VARIABLE) or SYSTEM)
    defaults = Path(run.env.get(DEFAULTS_VARIABLE) or system.with_name("system-defaults.json"))
    layers = [defaults, home / ".gemini/settings.json", run.cwd / ".gemini/settings.json", system]
    settings = reduce(merged, map(read_jsonc, layers))
    file = _dotenv(run, home)
    env = (read_dotenv(file) if file else {}) | run.env
    _refuse_container(run, settings, env)

    chosen = run.env.get(OVERRIDE) or table(settings, "security", "auth").get("selectedType")
    kind = str(chosen or _by_variables(env))
    if kind not in BASES:
        raise LaunchError(
            "foldline can carry Gemini CLI with an API key or Vertex AI, but not with a Google "
            "sign-in, which uses another API. Set GEMINI_API_KEY, and choose it with /auth."
        )
    variable = BASES[kind]
    only_in_file = env.get(variable) and variable not in run.env and not run.upstream
    if only_in_file and file not in (home / ".gemini/.env", home / ".env"):
        # Gemini CLI may not trust the folder, and following its file could leak a key.
        raise LaunchError(f"{variable} is set only in {file}. Export it, or pass --upstream URL.")
    usual = _vertex(env) if kind == BY_VERTEX else BUILT_IN["gemini"]
    run.env[variable] = run.via(run.upstream or env.get(variable) or usual)
    if not chosen and kind == BY_KEY:
        # Or the variable would make Gemini CLI assume a gateway's sign-in, which it then refuses.
        run.env[OVERRIDE] = BY_KEY
    _name_session(run, env.get(HEADERS, ""))


def _name_session(run: Invocation, headers: str) -> None:
    """Gemini CLI shortens old results as it goes. Only a named session keeps its view through that.

    The name is the CLI's own id where that can be known, so that a resumed run finds its session.
    """
    if "x-session-id" in headers.lower():
        return
    name = run.value("--session-id", "--resume", "-r") or ""
    if not SESSION_ID.fullmatch(name):
        name = str(uuid4())
        if not any(option.startswith(OTHER_STARTS) for option in run.options):
            run.args[:0] = ["--session-id", name]
    run.env[HEADERS] = ", ".join(filter(None, [headers, f"X-Session-Id: {name}"]))


def _dotenv(run: Invocation, home: Path) -> Path | None:
    """The one file that Gemini CLI loads in a folder that it trusts."""
    for folder in (*run.upwards(), home):
        for name in (".gemini/.env", ".env"):
            if (folder / name).is_file():
                return folder / name
    return None


def _by_variables(env: dict[str, str]) -> str:
    if env.get("GOOGLE_GENAI_USE_GCA") == "true":
        return ""
    if env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return BY_VERTEX
    return BY_KEY if env.get("GEMINI_API_KEY") else ""


def _vertex(env: dict[str, str]) -> str:
    """The host that Gemini CLI would choose, so that requests stay in their region."""
    location = env.get("GOOGLE_CLOUD_LOCATION") or "global"
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise LaunchError(f"GOOGLE_CLOUD_LOCATION is no region's name: {location!r}.")
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    if location == "global" or env.get("GOOGLE_API_KEY"):
        return "https://aiplatform.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"


def _refuse_container(run: Invocation, settings: Table, env: dict[str, str]) -> None:
    sandbox = table(settings, "tools").get("sandbox")
    if isinstance(sandbox, dict):
        sandbox = sandbox.get("enabled") and (sandbox.get("command") or True)
    if run.has("--no-sandbox", "--sandbox=false"):
        sandbox = False
    kind = str(env.get("GEMINI_SANDBOX") or run.has("-s", "--sandbox") or sandbox).lower()
    by_default = kind in ("true", "1") and sys.platform != "darwin"
    if by_default or kind in ("docker", "podman", "runsc", "lxc"):
        raise LaunchError(
            "Gemini CLI's sandbox is a container, from which the proxy of a run cannot be reached. "
            "Turn the sandbox off, or point GOOGLE_GEMINI_BASE_URL at a `foldline serve` that the "
            "container can reach."
        )
