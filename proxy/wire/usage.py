"""Reading what an upstream says that a call used.

OpenAI's count of input includes the tokens read from the cache and written to it. Anthropic's
leaves them out. Gateways pass some of Anthropic's fields through inside OpenAI's shape.
"""

import math

from msgspec.structs import replace

from foldline.engines.economics.prices import SERVICES, Usage
from foldline.proxy.wire.values import Json, mapping, number, objects

WRITES = "cache_creation_input_tokens"
READS = "cache_read_input_tokens"
INPUT_COUNTS = ("input_tokens", WRITES, READS)
OWN_STEPS = ("message", "fallback_message")  # not an advisor's or a compaction's


def openai_usage(usage: Json, input_name: str, output_name: str, service: object) -> Usage | None:
    """Chat Completions and Responses differ only in the names of the two counts.

    `service` is the reply's `service_tier`, which stands outside its usage.
    """
    total = number(usage.get(input_name))
    if not total:
        return None
    details = mapping(usage.get(f"{input_name}_details"))
    reads = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get(READS)
    cached = min(number(reads), total)
    writes = [details.get("cache_write_tokens"), details.get(WRITES), usage.get(WRITES)]
    written = min(max(map(number, writes)), total - cached)
    lifetimes = usage.get("cache_creation") or details.get("cache_creation_token_details")
    # Google and xAI leave reasoning out of the output's count, but not out of the total.
    output = max(number(usage.get(output_name)), number(usage.get("total_tokens")) - total)
    return Usage(
        input=total,
        cached=cached,
        output=output,
        written=written,
        written_long=min(_written_for("h", lifetimes), written),
        written_short=min(_written_for("m", lifetimes), written),
        dollars=_stated_cost(usage),
        last_prompt=_last_prompt(usage),
        service=known_service(service),
    )


def anthropic_usage(usage: Json) -> Usage | None:
    total = _anthropic_counts(usage)
    if not total.input:
        return None
    for step in objects(usage.get("iterations")):
        if step.get("type") == "compaction":  # billed, but left out of the top-level counts
            total += _anthropic_counts(step)
    return replace(
        total,
        dollars=_stated_cost(usage),
        last_prompt=_last_prompt(usage),
        service=known_service(usage.get("speed")),
    )


def known_service(name: object) -> str:
    """Empty for the standard service, whatever the upstream calls that."""
    return str(name) if name in SERVICES else ""


def _anthropic_counts(usage: Json) -> Usage:
    written = number(usage.get(WRITES))
    return Usage(
        input=sum(number(usage.get(name)) for name in INPUT_COUNTS),
        cached=number(usage.get(READS)),
        output=number(usage.get("output_tokens")),
        written=written,
        written_long=min(_written_for("h", usage.get("cache_creation")), written),
        written_short=min(_written_for("m", usage.get("cache_creation")), written),
    )


def _written_for(unit: str, by_lifetime: object) -> int:
    """The writes whose lifetime is given in hours ("h") or minutes ("m")."""
    counts = mapping(by_lifetime).items()
    return sum(number(count) for name, count in counts if name.endswith(f"{unit}_input_tokens"))


def _last_prompt(usage: Json) -> int:
    """The size of the last prompt in a server's own loop of tool calls; 0 if it lists none."""
    for step in reversed(objects(usage.get("iterations"))):
        if step.get("type", "message") in OWN_STEPS:
            return _anthropic_counts(step).input
    return 0


def _stated_cost(usage: Json) -> float | None:
    """OpenRouter's. With the user's own provider key, `cost` is only its fee."""
    amounts = [usage.get("cost")]
    if usage.get("is_byok"):
        amounts.append(mapping(usage.get("cost_details")).get("upstream_inference_cost"))
    total = 0.0
    for amount in amounts:
        if not isinstance(amount, (int, float)) or not 0 <= amount < math.inf:
            return None
        total += amount
    return total
