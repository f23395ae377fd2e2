"""Settings. Flags win over `FOLDLINE_*` variables, and those over the YAML file.

An error names the setting and never repeats a value that might be a secret.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args
from urllib.parse import urlsplit

import platformdirs
import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    SettingsConfigDict,
    SettingsError,
)

from foldline.engines.core.engine import Options
from foldline.engines.core.errors import FoldlineError
from foldline.engines.suite import ENGINE_NAMES, EngineOptions
from foldline.proxy.plugins import PluginError, plugin_class

MIN_WINDOW = 1000
RESERVED = ("v1", "ui", "admin", "status", "metrics", "healthz")
ENDPOINT = re.compile(r"/(chat/completions|messages|responses)$")


class ConfigError(FoldlineError):
    pass


def engine_names(value: object) -> list[str]:
    words = value if isinstance(value, list | tuple) else str(value).split(",")
    names = [name for word in words if (name := str(word).strip().lower())]
    if names == ["none"] or (not names and not isinstance(value, str)):
        return []
    if not names or "none" in names:
        raise ValueError(f"needs a list of {', '.join(ENGINE_NAMES)}, or none")
    for name in names:
        if name not in ENGINE_NAMES:
            plugin_class(name)
    return names


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message would quote a password that it took for a port
        usable = False
    if not usable:
        raise ValueError("needs an http:// or https:// URL, such as https://api.deepseek.com")
    if parts.username or parts.password or parts.fragment:
        raise ValueError("cannot hold a user, password or fragment; the agent sends its own key")
    path = parts.path.rstrip("/")
    if ending := ENDPOINT.search(path):
        raise ValueError(f"needs the base URL, without {ending[0]}")
    return parts._replace(path=path).geturl()


def _route_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII) or name in RESERVED:
        raise ValueError(f"needs letters, digits, - or _, and none of {', '.join(RESERVED)}")
    return name


def _stripped(value: object) -> object:
    """A variable that was read from a Windows file ends in a carriage return."""
    return value.strip() if isinstance(value, str) else value


Token = Annotated[SecretStr, Field(min_length=16), BeforeValidator(_stripped)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Window = Annotated[int, Field(ge=MIN_WINDOW)]
Count = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(gt=0)]
Price = Annotated[float, Field(ge=0)]


class ModelOptions(Options):
    """Prices are dollars per million tokens."""

    window: Window | None = None  # for the prompt and the reply together
    input_limit: Window | None = None  # for the prompt alone
    input: Amount | None = None
    cache_read: Price | None = None
    cache_write: Price | None = None
    output: Price | None = None
    cache_seconds: Price | None = None


class RoleOptions(Options):
    model: str | None = None
    upstream: BaseUrl | None = Field(default=None, repr=False)
    key_env: str | None = None
    one_slot: bool | None = None

    def key(self) -> str:
        """The key for `upstream`; empty if there is none."""
        return os.environ.get(self.key_env or "", "").strip()


class Limits(Options):
    body_mb: Amount = 256
    messages: Count = 200_000
    event_mb: Amount = 64
    memory_mb: Amount = 400
    rounds: Annotated[int, Field(ge=2)] = 10
    idle_seconds: Amount = 600
    keep_alive_seconds: Amount = 15
    retry_seconds: Price = 1.5
    drain_seconds: Amount = 60


class Retention(Options):
    days: Amount | None = None
    size_mb: Amount | None = None


def _default_db() -> str:
    return str(platformdirs.user_data_path("foldline") / "log.db")


class Settings(EngineOptions):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8787
    allowed_hosts: list[str] = Field(default_factory=list)
    admin_token: Token | None = None
    # A URL may hold a key or a password, so `repr` leaves these three out.
    upstream: BaseUrl | None = Field(default=None, repr=False)
    upstreams: dict[Annotated[str, AfterValidator(_route_name)], BaseUrl] = Field(
        default_factory=dict, repr=False
    )
    db: Annotated[str, Field(min_length=1, default_factory=_default_db, repr=False)]
    window: Window | None = None
    engines: Annotated[list[str], NoDecode, BeforeValidator(engine_names)] = Field(
        default=["digest", "fold", "acp"]
    )
    cache_marks: bool = True
    inline_tools: bool = True
    models: dict[str, ModelOptions] = Field(default_factory=dict)
    roles: RoleOptions = RoleOptions()
    limits: Limits = Limits()
    retention: Retention = Retention()


class _Environment(BaseSettings, Settings):
    model_config = SettingsConfigDict(
        env_prefix="FOLDLINE_", env_nested_delimiter="__", env_ignore_empty=True
    )


def load(file: Path | None = None, /, **flags: object) -> Settings:
    """Flags that are None were not given."""
    try:
        environment = EnvSettingsSource(_Environment)()
    except SettingsError as error:
        raise ConfigError(f"A FOLDLINE_* variable needs JSON: {error}") from None
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        settings = Settings.model_validate(merged(_read(file) if file else {}, environment) | given)
    except ValidationError as error:
        raise _explained(error, Settings) from None
    _check_upstreams(settings)
    _check_roles(settings.roles)
    _check_plugins(settings)
    return settings


def _check_upstreams(settings: Settings) -> None:
    here = _numeric(settings.host.replace("0.0.0.0", "127.0.0.1"))
    for url in filter(None, (settings.upstream, *settings.upstreams.values())):
        parts = urlsplit(url)
        if parts.port == settings.port and _numeric(parts.hostname or "") == here:
            raise ConfigError(
                f"The upstream at {parts.netloc} is foldline itself. Give the provider's URL."
            )


def _check_roles(roles: RoleOptions) -> None:
    if roles.upstream and not roles.model:
        raise ConfigError("roles.upstream needs roles.model as well.")
    if roles.key_env and not roles.key():
        raise ConfigError(
            "roles.key_env names a variable that is not set. Give its name, not the key itself."
        )
    if not (roles.key().isascii() and roles.key().isprintable()):
        raise ConfigError("The key in roles.key_env holds a character that no header can carry.")


def _check_plugins(settings: Settings) -> None:
    for name, values in settings.plugins.items():
        try:
            shape = type(plugin_class(name).options)
        except PluginError as error:
            raise ConfigError(f"Bad setting plugins.{name}: {error}.") from None
        try:
            shape.model_validate(values)
        except ValidationError as error:
            raise _explained(error, shape, f"plugins.{name}.") from None


def _numeric(host: str) -> str:
    return "127.0.0.1" if host == "localhost" else host


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            values = yaml.load(stream, _Loader)
    except yaml.MarkedYAMLError as error:
        # PyYAML quotes what it stumbled on, such as a token that starts with * or !.
        problem = re.sub(r"(alias|tag|handle|anchor) ['\"].*", r"\1", error.problem or "")
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"Cannot read {file}, line {line}: {problem}.") from None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"Cannot read {file}: {error}") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{file} needs lines such as `port: 8787`; see config.example.yaml.")
    # A section whose lines are all commented out reads as null.
    return {name: value for name, value in (values or {}).items() if value is not None}


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {
        name: merged(under[name], value)
        for name, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(name), dict)
    }
    return {**under, **over, **both}


def _explained(error: ValidationError, root: type[BaseModel], prefix: str = "") -> ConfigError:
    return ConfigError("\n".join(_explain(found, root, prefix) for found in error.errors()))


def _explain(error: Mapping[str, Any], root: type[BaseModel], prefix: str) -> str:
    path = [str(step) for step in error["loc"]]
    name = prefix + ".".join(path)
    if error["type"] != "extra_forbidden":
        return f"Bad setting {name}: {error['msg'].removeprefix('Value error, ')}."
    section: Any = root
    for step in path[:-1]:
        is_model = isinstance(section, type) and issubclass(section, BaseModel)
        section = section.model_fields[step].annotation if is_model else get_args(section)[-1]
    return f"Unknown setting {name}. Choose from: {', '.join(section.model_fields) or 'none'}."
