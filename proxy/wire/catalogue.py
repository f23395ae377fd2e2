"""What servers say of their models, and what a model's name tells."""

import re

from foldline.proxy.config import MIN_WINDOW, ModelOptions
from foldline.proxy.wire.values import Json, mapping, number, objects

WINDOWS = ("context_window", "context_length", "max_model_len")  # for prompt and reply together
INPUT_LIMITS = ("max_input_tokens", "inputTokenLimit")
PRICES = {
    "input": "prompt",
    "cache_read": "input_cache_read",
    "cache_write": "input_cache_write",
    "output": "completion",
}
VERSIONED = re.compile(
    r"(?P<family>claude-(?:opus|sonnet|haiku|fable|mythos)|gpt)"
    r"-(?P<major>\d)(?:[-.](?P<minor>\d{1,2}))?(?![\d.@])"
)
INLINE_TOOLS_SINCE = {
    "claude-opus": (4, 8),
    "claude-sonnet": (5, 5),
    "claude-haiku": (5, 5),
    "claude-fable": (5, 0),
    "claude-mythos": (5, 0),
    "gpt": (5, 6),
}
MISTRAL = re.compile(r"(?:mi|mini|magi|dev|code)stral|(?:mi|pi|vo)xtral", re.IGNORECASE)


def listed(reply: object, model: str) -> ModelOptions:
    """From `/models`, or Ollama's `/api/ps`."""
    items = objects(mapping(reply).get("data") or mapping(reply).get("models"))
    names = (model, f"{model}:latest", f"models/{model}")
    found = next((item for item in items if (item.get("id") or item.get("name")) in names), {})
    if not found and len(items) == 1 and "meta" in items[0]:
        found = items[0]  # llama.cpp serves its one model under any name
    sizes = [
        *(found.get(name) for name in WINDOWS),
        mapping(found.get("top_provider")).get("context_length"),
        mapping(found.get("meta")).get("n_ctx"),
    ]
    return ModelOptions(
        window=_smallest(sizes),
        input_limit=_smallest([found.get(name) for name in INPUT_LIMITS]),
        **_prices(mapping(found.get("pricing"))),
    )


def is_first_page(reply: object) -> bool:
    """Whether more models follow. Google lists 50 at a time, and Anthropic 20."""
    return bool(mapping(reply).get("nextPageToken") or mapping(reply).get("has_more"))


def _smallest(sizes: list[object]) -> int | None:
    return min((size for size in map(number, sizes) if size >= MIN_WINDOW), default=None)


def loads_on_demand(running: object) -> bool:
    """From Ollama's `/api/ps`, which lists only the models that are in memory."""
    return isinstance(mapping(running).get("models"), list)


def one_slot(properties: object) -> bool:
    """From llama.cpp's `/props`."""
    return mapping(properties).get("total_slots") == 1


def _prices(pricing: Json) -> dict[str, float]:
    try:
        prices = {ours: float(pricing.get(theirs) or 0) * 1e6 for ours, theirs in PRICES.items()}
    except (TypeError, ValueError):
        return {}
    return {name: price for name, price in prices.items() if price > 0 and prices["input"] > 0}


def needs_marks(model: str) -> bool:
    """Whether the model caches only what is marked, under whatever name a gateway gives it."""
    return "claude" in model.lower()


def takes_tools_inline(model: str) -> bool:
    """Whether tools can be defined inside the conversation.

    Only the vendors' own names count. A name such as `anthropic/claude-opus-5` is a gateway's or a
    cloud's, and those are not known to pass such a definition on.
    """
    found = VERSIONED.match(model)
    if found is None:
        return False
    version = (int(found["major"]), int(found["minor"] or 0))
    return version >= INLINE_TOOLS_SINCE[found["family"]]


def refuses_user_after_tool(model: str) -> bool:
    return MISTRAL.search(model) is not None
