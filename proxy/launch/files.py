"""Reading agents' own settings. A file that is not there is empty."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dotenv
import json5
import tomli
import yaml

from foldline.proxy.launch.invocation import LaunchError

Table = dict[str, Any]


def read_json(path: Path) -> Table:
    return _read(path, json.loads)


def read_jsonc(path: Path) -> Table:
    return _read(path, json5.loads)


def read_toml(path: Path) -> Table:
    """Codex takes TOML 1.1, which the standard library does not read."""
    return _read(path, tomli.loads)


def read_yaml(path: Path) -> Table:
    return _read(path, yaml.safe_load)


def read_dotenv(path: Path) -> dict[str, str]:
    values = _read(path, lambda text: dotenv.dotenv_values(stream=io.StringIO(text)))
    return {name: value for name, value in values.items() if value is not None}


def parse(text: str, loads: Callable[[str], object], source: object) -> Table:
    try:
        values = loads(text) if text.strip() else None
    except (ValueError, yaml.YAMLError) as error:
        raise LaunchError(f"Cannot read {source}: {error}. Mend it, then run again.") from None
    if not isinstance(values, dict | None):
        raise LaunchError(f"Cannot read {source}: it holds no table of settings.")
    return values or {}


def table(values: Table, *path: str) -> Table:
    """The table at this path, or an empty one."""
    for name in path:
        values = inner if isinstance(inner := values.get(name), dict) else {}
    return values


def _read(path: Path, loads: Callable[[str], object]) -> Table:
    try:
        # Not `is_file`, which would pass over a pipe. A virtualenv is often named .env.
        text = "" if path.is_dir() else path.read_text(encoding="utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise LaunchError(f"Cannot read {path}: {error.strerror}.") from None
    return parse(text, loads, path)
