"""Codex: only the URL of the provider in use changes, because it lists sessions by provider id."""

import json
from functools import reduce
from pathlib import Path

import tomli

from foldline.proxy.config import merged
from foldline.proxy.http.residency import CHATGPT_PATH, REFUSAL
from foldline.proxy.http.routes import BUILT_IN
from foldline.proxy.launch import workspace
from foldline.proxy.launch.files import Table, read_json, read_toml, table
from foldline.proxy.launch.invocation import Invocation, LaunchError
from foldline.proxy.request.client_limits import CODEX, Setup
from foldline.proxy.wire.values import number

SYSTEM = Path("/etc/codex/config.toml")
LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
OVERRIDE = ("-c", "--config")
NO_MODEL = ("login", "logout", "-h", "--help", "-V", "--version")


def point(run: Invocation) -> None:
    config = _config(run)
    run.setups[CODEX] = _setup(config)
    name = config.get("model_provider", "openai")
    if run.has("--oss"):
        name = run.value("--local-provider") or config.get("oss_provider")
    if not isinstance(name, str):
        raise LaunchError("Name Codex's provider: model_provider, or --local-provider with --oss.")
    provider = table(config, "model_providers", name)
    if name.startswith("amazon-bedrock") or "aws" in provider:
        raise LaunchError(
            "Bedrock requests are signed over their body, so foldline cannot rewrite them. "
            "Choose another model_provider, or run Codex without foldline."
        )
    if name in LOCAL_PORTS:
        port = run.env.get("CODEX_OSS_PORT") or LOCAL_PORTS[name]
        own = run.env.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1"
        run.env["CODEX_OSS_BASE_URL"] = run.via(run.upstream or own)
        return
    if name != "openai" and not provider:
        raise LaunchError(f"Codex's configuration has no [model_providers.{name}]. Add it.")
    saved = config.get("openai_base_url") if name == "openai" else provider.get("base_url")
    upstream = run.upstream or str(saved or _by_login(run))
    if CHATGPT_PATH in upstream and not run.has(*NO_MODEL):
        _refuse_residency(run, config)
    url = json.dumps(run.via(upstream))
    if name == "openai":
        override = f"openai_base_url={url}"
    elif "." in name:  # Codex splits a key at every dot, quoted or not
        override = f"model_providers={{{json.dumps(name)}={{base_url={url}}}}}"
    else:
        override = f"model_providers.{name}.base_url={url}"
    # The last override wins, and those after a subcommand may displace those before it.
    at = max((where.stop for where, _ in run.find(*OVERRIDE)), default=0)
    run.args[at:at] = ["-c", override]


def _setup(config: Table) -> Setup:
    window = number(config.get("model_context_window"))
    limit = number(config.get("model_auto_compact_token_limit"))
    return Setup(window or None, limit or None)


def _refuse_residency(run: Invocation, config: Table) -> None:
    if region := workspace.region(run, config):
        raise LaunchError(REFUSAL.format(region=region))


def _config(run: Invocation) -> Table:
    """A project's own .codex/config.toml may not choose a provider, so it is not read."""
    home = run.folder("CODEX_HOME", ".codex")
    files = [SYSTEM]
    if not run.has("--ignore-user-config"):
        files.append(home / "config.toml")
        if profile := run.value("-p", "--profile"):
            files.append(home / f"{profile}.config.toml")
    overrides = (_override(text) for _, text in run.find(*OVERRIDE))
    return reduce(merged, [*map(read_toml, files), *overrides])


def _override(text: str) -> Table:
    key, _, spelled = text.partition("=")
    try:
        values = tomli.loads(f"value = {spelled}")
    except tomli.TOMLDecodeError:
        values = {"value": spelled.strip().strip("\"'")}
    value = values["value"]
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return dict(value)


def _by_login(run: Invocation) -> str:
    """Without a base URL, Codex picks its upstream by how the user has signed in."""
    if run.env.get("CODEX_API_KEY") and run.has("exec", "e", "review"):
        return BUILT_IN["openai"]
    if auth := read_json(run.folder("CODEX_HOME", ".codex") / "auth.json"):
        mode = str(auth.get("auth_mode") or ("apikey" if auth.get("OPENAI_API_KEY") else "chatgpt"))
    else:
        status = run.ask("login", "status")  # the login may be in the system's keyring
        mode = (status.stdout + status.stderr).partition("Logged in using")[2]
    mode = mode.lower().replace(" ", "")
    if "chatgpt" in mode:
        return BUILT_IN["chatgpt"]
    if "apikey" in mode:
        return BUILT_IN["openai"]
    raise LaunchError(
        "Codex is signed in with neither ChatGPT nor an API key, so its upstream is unknown. "
        "Run `codex login` first, or pass --upstream URL."
    )
