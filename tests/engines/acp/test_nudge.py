import re

import pytest
from pydantic import ValidationError

from foldline.engines.acp.options import AcpOptions
from foldline.engines.core.steps import Answer
from tests.engines.desk import SUMMARY, Desk

TEN_THOUSAND = 38_000  # characters


def nudges(desk, turns, size=TEN_THOUSAND):
    """The nudge of each turn that had one, by its number."""
    found = {}
    for number in range(1, turns + 1):
        desk.read(size=size)
        if text := desk.before():
            found[number] = text
    return found


def test_advice_needs_enough_to_compress_and_then_growth():
    found = nudges(Desk(), 12)
    assert list(found) == [6, 9, 12]
    assert "this is a good time to call compress" in found[6]
    assert "- m00002–m00011: 50," in found[6] and "Heaviest tools: read" in found[6]


def test_a_history_that_arrives_large_is_nudged_at_once_only_past_45_percent():
    for files, nudged in ((8, False), (10, True)):
        desk = Desk()
        desk.read(files, TEN_THOUSAND)
        assert bool(desk.before()) is nudged


def test_compressing_drops_the_nudge_and_starts_the_count_again():
    desk = Desk()
    nudges(desk, 6)
    desk.compress(2, 11)
    assert "Context notice" not in desk.text
    assert list(nudges(desk, 6)) == [5]


def test_pressure_ignores_growth_and_repeats_itself_briefly():
    desk = Desk()
    desk.read(15, TEN_THOUSAND)
    first, second = nudges(desk, 2, size=10).values()
    assert "Before anything else" in first and "Before anything else" in second
    assert "m00002–" in second and len(second) < len(first) / 3


def test_no_nudge_comes_below_the_benefit_floor():
    desk = Desk()
    desk.read(3)
    desk.read(size=16 * TEN_THOUSAND)
    assert desk.before() == ""
    assert "under pressure, but less than 5,000 tokens" in desk.tool("acp_status")


@pytest.mark.parametrize("flag", [{"repeated": True}, {"side": True}, {"durable": False}])
def test_only_a_new_ordinary_request_is_nudged(flag):
    desk = Desk()
    desk.read(16, TEN_THOUSAND)
    assert desk.before(**flag) == ""


def test_a_client_without_tools_is_never_nudged():
    desk = Desk()
    desk.terms.takes_tools = False
    assert nudges(desk, 17) == {}


def test_running_the_engines_again_adds_no_second_nudge():
    desk = Desk()
    desk.read(16, TEN_THOUSAND)
    assert desk.before() and not desk.before()


def test_with_the_scheduler_on_only_pressure_nudges():
    desk = Desk("fold acp")
    assert min(nudges(desk, 16)) == 15


def test_heavy_summaries_get_a_tier_two_nudge():
    desk = Desk(window=40_000, acp={"growth_floor": 4000, "growth_cap": 4000, "interval_floor": 0})
    desk.read(7, 12_000)
    desk.compress(2, 5, 6, 9, 10, 13, summary="fact " * 1700)
    found = nudges(desk, 2, size=1000) or nudges(desk, 1, size=8000)
    (text,) = found.values()
    assert "- b1–b3: " in text and "50 to 150 tokens" in text


def test_small_windows_scale_the_thresholds():
    assert AcpOptions().thresholds(200_000) == (50_000, 22_500, 5000, 5000)
    assert AcpOptions().thresholds(1_000_000).benefit == 10_000
    assert AcpOptions().thresholds(20_000) == (8000, 3600, 2000, 2000)
    with pytest.raises(ValidationError, match="emergency_target must not be above"):
        AcpOptions(emergency_target=0.99)


def test_an_ignored_nudge_ends_in_truncation_that_lasts():
    desk = Desk()
    found = nudges(desk, 19)
    assert "Emergency" in found[19]
    assert 160_000 < desk.turn.tokens < 172_000 and not desk.asks
    cut = re.findall(r"retrieve (m\d+)", desk.text)
    nudges(desk, 1, size=10)
    assert cut and re.findall(r"retrieve (m\d+)", desk.text) == cut


def test_what_truncation_cannot_reduce_is_summarised():
    desk = Desk(window=20_000)
    desk.read(24, 3000)
    desk.before()
    assert [ask.role for ask in desk.asks] == ["summary"]
    assert SUMMARY in desk.text and "Fix the bug." in desk.text and desk.turn.tokens < 5000


def test_one_giant_result_is_cut_without_summarising_the_little_before_it():
    desk = Desk()
    desk.read(3)
    desk.read(size=30 * TEN_THOUSAND)
    desk.before()
    assert not desk.asks and "secret_3" in desk.text
    assert 170_000 < desk.turn.tokens < 172_000


def test_a_failed_summary_is_not_asked_for_again_on_every_turn():
    desk = Desk(window=40_000)
    desk.answers = [Answer(error="down")] * 9
    desk.read(47, 3000)
    nudges(desk, 4, size=10)
    assert len(desk.asks) == 1 and desk.turn.tokens <= 40_000


def test_status_reports_the_current_state():
    desk = Desk()
    desk.read(6)
    desk.read(6, name="grep", size=6000)
    desk.tool("compress", startId="m2", endId="m7", summary=SUMMARY, topic="Survey")
    overview = desk.tool("acp_status")
    assert re.search(r'b1 \(tier 1\): 6 messages, 3,\d+ tokens in \d+, "Survey"', overview)
    for words in ("Heaviest tools: grep", "Tier 1: 1 blocks", "Nudge: none (", "- m00008–m00017"):
        assert words in overview
    assert "0 minutes old; children: none" in desk.tool("acp_status", scope="compressed")
    listed = desk.tool("acp_status", scope="uncompressed", tool="read", sort="time", limit=2)
    assert re.findall(r"- (m\d+ \w+ \w+)", listed) == ["m00008 assistant read", "m00009 tool read"]
    assert "4 more are not listed" in listed
