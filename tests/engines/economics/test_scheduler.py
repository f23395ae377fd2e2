import math

import pytest

from foldline.engines.economics.prices import Prices
from foldline.engines.economics.scheduler import Scheduler
from tests.engines.desk import Desk


def turns_until_due(desk, profile="balanced", size=6000):
    for turns in range(1, 400):
        desk.read(size=size)
        if Scheduler(profile).due(desk.turn):
            return turns
    return math.inf


def test_a_short_conversation_is_never_due_even_without_a_cache():
    desk = Desk("digest")
    desk.terms.prices, desk.terms.cache_cold = Prices(cache_read=1.0), True
    desk.read(10)
    assert Scheduler().turns_left(desk.turn) == math.inf
    turns_until_due(desk)
    assert 32_000 <= desk.turn.tokens < 34_000


def test_the_floor_is_half_of_a_small_window():
    assert Scheduler().floor(Desk("digest", window=20_000).turn) == 10_000


def test_cheaper_cache_reads_put_a_rewrite_off():
    cheap = Desk("digest", window=1_000_000)
    cheap.terms.prices = Prices(cache_read=0.02)
    assert turns_until_due(Desk("digest")) < 50 <= turns_until_due(cheap) < math.inf


def test_a_dearer_fact_puts_a_rewrite_off():
    turns = [turns_until_due(Desk("digest"), name, 12_000) for name in ("lean", "careful")]
    assert turns[0] < turns[1]


def test_an_expired_cache_brings_a_rewrite_forward():
    desk = Desk("digest")
    desk.read(9, size=20_000)
    assert not Scheduler().due(desk.turn)
    desk.terms.cache_cold = True
    assert Scheduler().due(desk.turn) == "cache expired"


def test_a_client_without_tools_is_never_due():
    desk = Desk("digest", window=1_000_000)
    desk.terms.takes_tools = False
    assert turns_until_due(desk, size=2000) == math.inf


def test_a_huge_request_that_must_stay_pays_no_rent():
    desk = Desk("digest")
    desk.say("word " * 40_000)
    for _ in range(30):
        desk.read(size=100)
        assert not Scheduler().due(desk.turn)


@pytest.mark.parametrize("profile", ["lean", "balanced", "careful"])
def test_turns_left_foretells_the_next_rewrite(profile):
    desk = Desk("digest", profile=profile)
    while not desk.log.plans:
        desk.read(size=3000)
        desk.before()
    desk.read(size=3000)
    while (foretold := Scheduler(profile).turns_left(desk.turn)) > 5:
        desk.read(size=3000)
    assert abs(turns_until_due(desk, profile, 3000) - foretold) <= 2
