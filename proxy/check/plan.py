"""All that is settled before a check spends anything."""

import time
from dataclasses import dataclass

from foldline.engines.fold.options import FoldOptions
from foldline.proxy.check.budget import Budget
from foldline.proxy.check.script import Script, script_for
from foldline.proxy.check.target import Target
from foldline.proxy.config import Settings
from foldline.proxy.upstream.client import Headers, Upstream
from foldline.proxy.upstream.models import Model, Models, discover

PRICES = {"input", "cache_read", "cache_write", "output"}
ANY_MODEL = "**"
MOST_ROUNDS = 6
SILENT_SECONDS = 120


@dataclass(frozen=True, slots=True)
class CheckPlan:
    target: Target
    settings: Settings  # of the private proxy, but for its store
    script: Script
    budget: Budget


async def plan_for(target: Target, given: Settings, max_cost: float | None) -> CheckPlan:
    """Asks the upstream for its list of models, which is free and may hold windows and prices."""
    headers = Headers(target.headers)
    model = Models(given, time.time).get(target.route.base, target.model, headers)
    upstream = Upstream(given.limits)
    try:
        await discover(model, headers, upstream)
    finally:
        await upstream.close()
    script = script_for(model.window or model.input_limit)
    return CheckPlan(target, _private(given, model), script, Budget.of(model.prices, max_cost))


def _private(given: Settings, model: Model) -> Settings:
    """The user's settings for the model and the wire. Nothing names another upstream."""
    limits = given.limits.model_copy(update={"rounds": MOST_ROUNDS})
    if not model.is_local:
        limits = limits.model_copy(update={"idle_seconds": SILENT_SECONDS})
    return Settings.model_validate(
        {
            "port": 0,
            "upstream": given.upstream,
            "window": given.window,
            "cache_marks": given.cache_marks,
            "inline_tools": given.inline_tools,
            # The proxy would learn the upstream's prices only after its first call.
            "models": given.models | {ANY_MODEL: _prices_of(model)},
            "limits": limits,
            "profile": "lean",  # or the digest may quote all of the file that holds the fact
            "fold": FoldOptions(keep_tokens=0, requests=3, seconds=given.fold.seconds),
        }
    )


def _prices_of(model: Model) -> dict[str, float]:
    """Those that the upstream lists. They come just before the price list's."""
    return model.sources[-2].model_dump(include=PRICES)
