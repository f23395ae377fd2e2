"""aider: the usual variables, which its .env files and its options override in that order."""

import json

import yaml

from foldline.proxy.launch.files import Table, parse, read_dotenv, read_yaml
from foldline.proxy.launch.invocation import Invocation
from foldline.proxy.launch.variables import VENDORS, pointed


def point(run: Invocation) -> None:
    folders = [run.home, run.repository(), run.cwd]
    named = run.value("-c", "--config")
    files = [run.cwd / named] if named else [folder / ".aider.conf.yml" for folder in folders]
    config = {name: value for path in files for name, value in read_yaml(path).items()}
    env = dict(run.env)
    dotenvs = [folder / ".env" for folder in folders]
    if own := _option(run, "env-file", env, config):
        dotenvs.append(run.cwd / str(own))
    for path in dotenvs:
        env |= read_dotenv(path)

    flagged = [value for _, value in run.find("--set-env")]
    settings = flagged or _listed(_option(run, "set-env", env, config))
    for setting in settings:
        name, _, value = setting.partition("=")
        env[name.strip()] = value.strip()
    if base := _option(run, "openai-api-base", env, config):
        env["OPENAI_API_BASE"] = str(base)

    urls = {name: url for vendor in VENDORS for name, url in pointed(run, vendor, env).items()}
    run.env |= urls
    ours = [f"{name}={url}" for name, url in urls.items()]
    end = len(run.options)
    if flagged:
        run.args[end:end] = [f"--set-env={setting}" for setting in ours]
    else:  # a flag would displace the user's own list, which may hold keys
        run.env["AIDER_SET_ENV"] = json.dumps([*settings, *ours])
    if base:
        run.args[end:end] = ["--openai-api-base", urls["OPENAI_API_BASE"]]


def _option(run: Invocation, name: str, env: dict[str, str], config: Table) -> object:
    variable = f"AIDER_{name.upper().replace('-', '_')}"
    return run.value(f"--{name}") or env.get(variable) or config.get(name)


def _listed(value: object) -> list[str]:
    if isinstance(value, str) and value.startswith("["):
        value = parse(f"list: {value}", yaml.safe_load, "aider's set-env")["list"]
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]
