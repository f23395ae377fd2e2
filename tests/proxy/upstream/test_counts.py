"""Which of an upstream's counts are fit to steer by."""

from foldline.engines.core.turn import Gauge
from foldline.proxy.upstream.counts import Counts


def after(*pairs):
    counts = Counts()
    for estimate, reported in pairs:
        counts = counts.after(estimate, reported, new_tokens=100)
    return counts


def test_one_dense_count_does_not_steer():
    assert after((31_000, 62_000)).gauge == Gauge()
    assert after((31_000, 62_000), (32_000, 32_500)).gauge == Gauge(32_000, 32_500)


def test_a_tokenizer_that_is_always_dense_does():
    assert after((31_000, 70_000), (32_000, 72_400)).gauge == Gauge(32_000, 72_400)


def test_the_history_has_a_density_apart_from_the_system_prompts():
    counts = after(*[(30_000 + added, 30_000 + added * 3 // 2) for added in range(0, 50_000, 5000)])
    assert 1.45 < counts.history_density <= 1.5
