"""Finding the engines that other packages have installed.

Each is imported and tried once. One that fails is remembered with the cause, which is given to
whoever chooses it; it stops nobody else.
"""

import inspect
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from foldline.engines.core.engine import Options
from foldline.engines.core.errors import FoldlineError
from foldline.engines.plugin import Plugin
from foldline.engines.suite import ALWAYS, ENGINE_NAMES, EngineOptions, Suite

GROUP = "foldline.engines"
NAME = re.compile(r"[a-z][a-z0-9_-]*")

logger = logging.getLogger("foldline")


class PluginError(FoldlineError, ValueError):
    """An engine is unknown, or is installed and cannot be used."""


@dataclass(frozen=True, slots=True)
class Installed:
    working: dict[str, type[Plugin]] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # the cause, by name


@cache
def installed() -> Installed:
    found = Installed()
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        name = point.name.lower()
        try:
            found.working[name] = _load(name, point, found.working)
        except (Exception, SystemExit) as error:
            package = point.dist.name if point.dist else point.module
            found.broken[name] = (
                f"the engine {name} ({point.value}) cannot be used: {_cause(error)}. "
                f"Repair or uninstall the package {package}"
            )
    return found


def plugin_class(name: str) -> type[Plugin]:
    found = installed()
    if name in found.broken:
        raise PluginError(found.broken[name])
    if name not in found.working:
        choices = ", ".join([*ENGINE_NAMES, *found.working])
        raise PluginError(f"no engine {name!r} is installed. Choose from {choices}, or none")
    return found.working[name]


def make_suite(options: EngineOptions) -> Suite:
    """The built-in engines and every plug-in that works, since a request may choose any."""
    for cause in installed().broken.values():
        logger.warning("Skipped: %s.", cause)
    plugins = {}
    for name, kind in installed().working.items():
        given = type(kind.options).model_validate(options.plugins.get(name, kind.options))
        try:
            plugins[name] = kind(given)
        except Exception as error:
            raise PluginError(f"The engine {name} cannot start: {_cause(error)}.") from error
    return Suite(options, plugins)


def _load(name: str, point: EntryPoint, earlier: Mapping[str, type[Plugin]]) -> type[Plugin]:
    if not NAME.fullmatch(name):
        raise PluginError("its name needs letters, digits, - or _")
    if name in (*ENGINE_NAMES, *ALWAYS, *earlier, "none"):
        raise PluginError("its name is taken")
    kind = point.load()
    if not (isinstance(kind, type) and issubclass(kind, Plugin)):
        raise PluginError("it is not a subclass of foldline.engines.plugin.Plugin")
    if not isinstance(kind.options, Options):
        raise PluginError("its `options` must be an instance of an Options class")
    for hook in (kind.before, kind.after):
        if not inspect.isgeneratorfunction(hook):
            raise PluginError(f"its `{hook.__name__}` must be a generator; add `yield from ()`")
    _try_out({**earlier, name: kind})
    return kind


def _try_out(kinds: Mapping[str, type[Plugin]]) -> None:
    """Line them up beside each built-in engine, so that no request is the first to find a fault."""
    suite = Suite(EngineOptions(), {name: kind(kind.options) for name, kind in kinds.items()})
    for other in ENGINE_NAMES:
        suite.lineup(frozenset([*kinds, other]))


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, FoldlineError) else f"{type(error).__name__}: {error}"
