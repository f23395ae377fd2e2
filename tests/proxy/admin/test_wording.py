import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.engines.economics.report import Report, Totals
from foldline.proxy.admin.dashboard.chart import chart
from foldline.proxy.admin.figures import Figures
from foldline.proxy.admin.history.timeline import Event
from foldline.proxy.admin.wording import money, short, visible


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_visible_text_holds_no_control_but_tabs_and_line_ends(text):
    shown = visible(text).replace("\r\n", "\n")
    assert {c for c in shown if unicodedata.category(c) == "Cc"} <= {"\t", "\n"}
    assert visible(shown) == shown


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "0"), (999, "999"), (999.9, "1K"), (12_345, "12.3K"), (999_999, "1M"), (-2500, "-2.5K")],
)
def test_amounts_are_short(amount, text):
    assert short(amount) == text


def test_a_loss_is_shown_with_its_sign_and_baseline():
    sums = money(Figures.of(Totals(cost_dollars=3, baseline_dollars=2, unpriced=4)))
    assert sums[:5] == ("-$1.00", "-50%", "$3.00", "$2.00", True)
    assert sums.caveat.startswith("4 calls with no known price")


def test_a_loss_too_small_to_show_is_no_loss():
    sums = money(Figures.of(Totals(cost_dollars=0.12001, baseline_dollars=0.12)))
    assert (sums.saved, sums.share, sums.loss) == ("$0.00", "0%", False)


def test_a_long_session_is_sampled_and_each_rewrite_stands_at_its_own_turn():
    turns = [Report("turn", 0, "m", history_tokens=n, view_tokens=100) for n in range(801)]
    drawn = chart(turns, [Event(601, Report("turn", 0, "m", rewrite="window"))])
    assert [(point.x, point.turn) for point in drawn.rewrites] == [(75, 601)]
    assert [drawn.points[0].turn, len(drawn.points), drawn.points[-1].turn] == [1, 120, 801]
    assert drawn.history.startswith("0.0,100.0 ") and drawn.history.endswith(" 100.0,0.0")
    assert [tokens for _, tokens in drawn.levels] == [0, 200, 400, 600, 800]
