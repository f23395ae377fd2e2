"""What a reply says that it used, read straight from its bytes.

This shares no code with the reading that foldline bills by, or the two could never disagree.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from foldline.engines.economics.prices import Usage
from foldline.proxy.wire.protocol import Unreadable
from foldline.proxy.wire.values import loads, mapping, number

Counts = dict[str, float]  # by field name, at whatever depth the field lies

INPUT = ("prompt_tokens", "input_tokens", "promptTokenCount")
OUTPUT = ("completion_tokens", "output_tokens", "candidatesTokenCount")
TOTAL = ("total_tokens", "totalTokenCount")
REASONING = ("reasoning_tokens", "thoughtsTokenCount")
WRITES = ("cache_creation_input_tokens", "cache_write_tokens")
READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "cachedContentTokenCount",
)


class Receipt(NamedTuple):
    usage: Usage
    reasoning: int  # tokens
    tells_of_cache: bool  # it has a count of cache reads, if only a zero


def receipt_in(documents: Iterable[bytes], protocol: str) -> Receipt | None:
    """`documents` are a stream's events, or one whole reply."""
    counts: Counts = {}
    for document in documents:
        with suppress(Unreadable):
            for usage in _usages(loads(document)):
                _collect(usage, counts)

    def count(*names: str) -> int:
        return max(number(counts.get(name)) for name in names)

    prompt = count(*INPUT)
    if protocol == "messages":
        prompt += count(*READS) + count(*WRITES)
    if not prompt:
        return None
    dollars = counts.get("cost")
    if dollars is not None and counts.get("is_byok"):
        dollars += counts.get("upstream_inference_cost", 0)
    usage = Usage(
        input=prompt,
        cached=count(*READS),
        output=max(count(*OUTPUT), count(*TOTAL) - prompt),
        written=count(*WRITES),
        written_short=count("ephemeral_5m_input_tokens"),
        dollars=dollars,
    )
    return Receipt(usage, count(*REASONING), not counts.keys().isdisjoint(READS))


def _usages(document: object) -> Iterator[object]:
    outer = mapping(document)
    for holder in (outer, mapping(outer.get("message")), mapping(outer.get("response"))):
        yield holder.get("usage") or holder.get("usageMetadata")


def _collect(usage: object, counts: Counts) -> None:
    """A stream's counts are running totals, but a later event may give 0 for an unchanged one."""
    for name, value in mapping(usage).items():
        if isinstance(value, int | float):
            counts[name] = value or counts.get(name, 0)
        else:
            _collect(value, counts)
