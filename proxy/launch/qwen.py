"""Qwen Code: a model's entry in `modelProviders`, then a flag, a variable and a setting."""

import json
import re
import sys
from functools import reduce
from pathlib import Path

from foldline.proxy.config import merged
from foldline.proxy.launch.files import Table, read_dotenv, read_jsonc, table
from foldline.proxy.launch.invocation import Invocation, LaunchError
from foldline.proxy.wire.values import objects

SYSTEM_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
DEFAULTS_VARIABLE = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
SYSTEM = {
    "darwin": "/Library/Application Support/QwenCode/settings.json",
    "win32": "C:/ProgramData/qwen-code/settings.json",
}.get(sys.platform, "/etc/qwen-code/settings.json")
BASES = {
    "openai": "OPENAI_BASE_URL",
    "openai-responses": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
}
DASHSCOPE_VARIABLE = "DASHSCOPE_PROXY_BASE_URL"
DASHSCOPE = re.compile(r"https://[^/]*\.(aliyuncs|alicloudapi)\.com(/|$)")
VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


def point(run: Invocation) -> None:
    path = Path(run.env.get(SYSTEM_VARIABLE) or SYSTEM)
    defaults = run.env.get(DEFAULTS_VARIABLE) or str(path.with_name("system-defaults.json"))
    home = run.folder("QWEN_HOME", ".qwen")
    system = read_jsonc(path)
    layers = [read_jsonc(Path(defaults)), read_jsonc(home / "settings.json"), system]
    # With folder trust on, a project's files may not count, and following them could leak a key.
    guarded = table(reduce(merged, layers), "security", "folderTrust").get("enabled")
    project = read_jsonc(run.cwd / ".qwen/settings.json")
    nearby = _nearby_dotenv(run)
    if guarded and re.search("baseUrl|_BASE_URL", str([project, nearby])):
        raise LaunchError(
            "This folder sets a base URL for Qwen Code, whose folder trust is on. "
            "Point that URL at `foldline serve` instead."
        )
    layers.insert(2, project)
    settings = reduce(merged, layers)
    env = table(settings, "env") | read_dotenv(run.home / ".env") | read_dotenv(home / ".env")
    env |= nearby | run.env

    auth = table(settings, "security", "auth")
    kind = str(run.value("--auth-type", "--authType") or auth.get("selectedType") or "openai")
    protocols = table(settings, "providerProtocol")
    if kind not in BASES and protocols.get(kind) not in BASES:
        raise LaunchError(
            f"foldline cannot carry Qwen Code's {kind} sign-in. "
            f"Use --auth-type with one of {', '.join(BASES)}."
        )

    def via(url: object) -> str:
        own = VARIABLE.sub(lambda m: str(env.get(m[1] or m[2], m[0])), str(url))
        pointed = run.via(own)
        if DASHSCOPE.match(own) or own == env.get(DASHSCOPE_VARIABLE):
            run.env[DASHSCOPE_VARIABLE] = pointed  # or Qwen Code stops marking the cache
        return pointed

    # The newest layer's list replaces the others whole.
    providers = next((p for one in reversed(layers) if (p := table(one, "modelProviders"))), {})
    entries = [
        entry
        for name, listed in providers.items()
        if protocols.get(name, name) in BASES
        for entry in objects(listed.get("models") if isinstance(listed, dict) else listed)
        if entry.get("baseUrl")
    ]
    for entry in entries:
        entry["baseUrl"] = via(entry["baseUrl"])
    if entries:
        ours: Table = {"modelProviders": providers}
        if chosen := table(settings, "model").get("baseUrl"):
            ours["model"] = {"baseUrl": via(chosen)}
        file = run.write("settings.json", json.dumps(merged(system, ours)))
        run.env |= {SYSTEM_VARIABLE: str(file), DEFAULTS_VARIABLE: defaults}

    variable = BASES[protocols.get(kind, kind)]
    flag = run.take("--openai-base-url", "--openaiBaseUrl")
    if url := run.upstream or flag or env.get(variable) or auth.get("baseUrl"):
        run.env[variable] = via(url)
    elif not entries:
        raise LaunchError(f"Qwen Code has no base URL. Set {variable}, or pass --upstream URL.")


def _nearby_dotenv(run: Invocation) -> dict[str, str]:
    folders = (folder for folder in run.upwards() if folder != run.home)
    files = (folder / name for folder in folders for name in (".qwen/.env", ".env"))
    return next((read_dotenv(path) for path in files if path.is_file()), {})
