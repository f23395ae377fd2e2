"""pi and OpenCode, which change provider within a run: hook.mjs redirects each request."""

import json
from importlib.resources import files
from pathlib import Path

import json5

from foldline.proxy.config import merged
from foldline.proxy.launch.files import Table, parse, table
from foldline.proxy.launch.invocation import Invocation, LaunchError

CONTENT = "OPENCODE_CONFIG_CONTENT"
# pi knows these only as its first argument, and none of them calls a model.
PI_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def point_pi(run: Invocation) -> None:
    if not (run.args and run.args[0] in PI_COMMANDS):
        run.args[:0] = ["--extension", str(_hook(run))]


def point_opencode(run: Invocation) -> None:
    config = parse(run.env.get(CONTENT, ""), json5.loads, CONTENT)
    hook = _hook(run)
    if run.has("--pure") or run.env.get("OPENCODE_PURE", "").lower() in ("1", "true"):
        config = merged(config, {"provider": _configured(run)})
    else:
        plugins = config.get("plugin") or []
        if not isinstance(plugins, list):
            raise LaunchError(f"`plugin` in {CONTENT} must be a list.")
        config["plugin"] = [*plugins, hook.as_uri()]
    run.env[CONTENT] = json.dumps(config)


def _hook(run: Invocation) -> Path:
    if run.upstream:
        raise LaunchError("This agent keeps each provider's own URL. Leave out --upstream.")
    code = files(__package__).joinpath("hook.mjs").read_text(encoding="utf-8")
    return run.write("foldline.js", f"const REGISTRAR = {json.dumps(run.registrar)};\n{code}")


def _configured(run: Invocation) -> Table:
    """OpenCode's pure mode loads no plugin, which leaves the URLs that its configuration names."""
    shown = run.ask("debug", "config", "--pure")
    if shown.returncode:
        raise LaunchError(f"OpenCode cannot read its configuration: {shown.stderr.strip()}")
    providers = table(parse(shown.stdout, json.loads, "`opencode debug config`"), "provider")
    urls = {name: table(providers, name, "options").get("baseURL") for name in providers}
    run.notes.append("In pure mode, only providers with an options.baseURL go through foldline.")
    return {name: {"options": {"baseURL": run.via(url)}} for name, url in urls.items() if url}
