"""This process's counts, for Prometheus."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from foldline.proxy.admin.figures import BASELINE
from foldline.proxy.services import Services
from foldline.storage.store import StoreError


async def exposition(services: Services) -> bytes:
    stored = None
    with suppress(StoreError):
        count, _ = await services.store.totals()
        stored = (count, await services.store.size())
    return generate_latest(_Snapshot(services, stored))


class _Snapshot(Collector):
    def __init__(self, services: Services, stored: tuple[int, int] | None) -> None:
        self._services = services
        self._stored = stored

    def collect(self) -> Iterator[Metric]:
        health = self._services.health
        sessions = self._services.sessions
        sums = health.totals
        calls = {"turn": sums.turns, "side": sums.side_requests, "role": sums.role_calls}
        tokens = {
            "history": sums.history_tokens,
            "input": sums.input_tokens,
            "cached": sums.cached_tokens,
            "output": sums.output_tokens,
        }
        yield _counts("responses", "Replies to clients", "status", health.statuses)
        yield _counts("requests", "Requests in sessions, and role calls", "kind", calls)
        yield _counts("tokens", "Tokens from clients (history) and upstream", "kind", tokens)
        yield _counts("cache_misses", "Prompt cache misses", "cause", health.misses)
        yield _counts("bypasses", "Requests passed on unread", "reason", health.bypasses)
        yield _counts("faults", "Faults", "kind", health.fault_counts)
        for name, meaning, value in (
            ("rewrites", "Rewrites of a view", sums.rewrites),
            ("cost_tokens", "The bill, in plain input tokens", sums.cost),
            ("baseline_tokens", f"The bill of {BASELINE}", sums.baseline),
            ("cost_dollars", "The bill, for models with a known price", sums.cost_dollars),
            ("baseline_dollars", "The baseline, for the same models", sums.baseline_dollars),
        ):
            yield CounterMetricFamily(f"foldline_{name}", meaning, value)
        yield GaugeMetricFamily("foldline_live_sessions", "Sessions in memory", len(sessions))
        yield GaugeMetricFamily("foldline_live_bytes", "Their estimated size", sessions.bytes)
        yield GaugeMetricFamily("foldline_store_up", "1 if the store answers", bool(self._stored))
        if self._stored:
            count, size = self._stored
            yield GaugeMetricFamily("foldline_stored_sessions", "Stored sessions", count)
            yield GaugeMetricFamily("foldline_store_bytes", "The store's size", size)


def _counts(name: str, meaning: str, label: str, counts: Mapping[Any, int]) -> Metric:
    family = CounterMetricFamily(f"foldline_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([str(value)], count)
    return family
