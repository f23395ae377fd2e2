import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.engines.recall.reach import absence
from foldline.engines.recall.search import preview
from tests.engines.desk import SUMMARY, WIRE, Desk

POINTER = "File unchanged since last read. Refer to that instead of re-reading."


def pages(desk, ref, **more):
    offset = 0
    while offset is not None:
        body, _, end = desk.tool("decompress", blockId=ref, offset=offset, **more).rpartition("\n")
        yield body.partition("\n")[2]
        desk.turn.scratch.clear()
        offset = int(found[1]) if (found := re.search(r"offset (\d+)", end)) else None


def headings(text):
    return re.findall(r"^--- (\S+)", text, re.MULTILINE)


@given(st.text("a\n字😀", min_size=1, max_size=40), st.integers(1, 600), st.integers(0, 9000))
def test_the_pages_together_are_the_original(unit, count, room):
    desk = Desk()
    desk.call("run", unit * count)
    desk.terms.window = desk.turn.tokens + 1000 + room
    assert "".join(pages(desk, "m3")) == unit * count


def test_a_page_is_at_most_16000_characters():
    desk = Desk()
    desk.read(size=40_000)
    assert [len(page) for page in pages(desk, "m3")] == [16_000, 16_000, 8000]


def test_parallel_retrievals_share_the_room():
    desk = Desk(window=16_000)
    desk.read(size=40_000)
    results = [desk.tool("decompress", blockId="m3") for _ in range(30)]
    assert desk.turn.tokens + sum(len(r) for r in results if "Refused" not in r) / 3.8 < 16_000
    assert "the context is full" in results[-1]


def test_a_block_opens_one_level_or_to_every_original_and_stays_folded():
    desk = Desk()
    desk.read(12)
    desk.compress(4, 9)
    desk.compress(2, 11)
    length = len(desk.log.records)
    level = "".join(pages(desk, "b2"))
    assert headings(level) == ["m00002", "m00003", "b1", "m00010", "m00011"]
    assert "--- m00003 tool read, 4000 characters ---" in level
    whole = "".join(pages(desk, "b2", full=True))
    assert all(message.text in whole for message in desk.branch.messages[1:11])
    assert headings("".join(pages(desk, "b1")))[:2] == ["b1", "m00004"]  # it has left the view
    assert len(desk.log.records) == length


def test_parts_and_ranges_are_refs_too():
    desk = Desk()
    desk.say([{"type": "text", "text": "one"}, {"type": "text", "text": "two"}])
    assert list(pages(desk, "m3.2")) == ["two"]
    assert headings("".join(pages(desk, "m00001–m00002"))) == ["m00001", "m00002"]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"full": True}, "blockId: Field required"),
        ({"blockId": "three"}, "is not a ref"),
        ({"blockId": "b9"}, "there is no b9"),
        ({"blockId": "m1.4"}, "only 1 parts"),
        ({"blockId": "m1", "offset": 99}, "past the end; the text has 12"),
        ({"blockId": "m1", "offset": -1}, "offset: Input should be greater"),
        ({"blockId": "other/m1"}, "not one that you may read"),
    ],
)
def test_a_bad_retrieval_names_its_cause(arguments, says):
    assert says in Desk().tool("decompress", arguments)


def test_a_sibling_is_out_of_reach():
    desk = Desk()
    desk.call("run", "the sibling's secret " * 300)
    desk.read(6)
    desk.compress(2, 9, summary="The sibling's secret was " + SUMMARY)
    desk.resend(desk.branch.messages[:1])
    desk.read(8)
    desk.compress(16, 23)
    assert "sibling" not in desk.tool("search_context", query="secret was")
    assert desk.tool("search_context", query="sibling").startswith("No match")
    for ref in ("m3", "b1", "m1–m3"):
        assert "there is no" in desk.tool("decompress", blockId=ref)


def test_a_result_that_the_client_pruned_is_found_and_read():
    desk = Desk()
    desk.read(3)
    messages = list(desk.branch.messages)
    original, messages[2] = messages[2].text, WIRE.edit(messages[2], {0: "[cleared]"})
    desk.resend(messages)
    assert "m00003 tool read; offset 0; shortened by the client" in desk.tool(
        "search_context", query="secret_3"
    )
    assert list(pages(desk, "m3")) == [original]


def test_a_history_that_the_client_compacted_stays_in_reach_with_its_blocks():
    desk = Desk()
    desk.read(8)
    desk.compress(2, 7)
    desk.read()
    desk.resend([WIRE.user("Summary so far."), *desk.branch.messages[-2:]])
    assert "before the client's own compaction" in desk.tool("search_context", query="secret_5")
    assert "secret_5" in "".join(pages(desk, "b1"))


def test_search_tells_nothing_hidden_from_no_match_and_skips_what_is_in_view():
    desk = Desk()
    desk.read(8)
    assert desk.tool("search_context", query="secret_3").startswith("Nothing has been compressed")
    desk.compress(2, 7)
    assert "in b1 (tier-1 summary)\n  # secret_3 def" in desk.tool(
        "search_context", query="secret_3"
    )
    near = desk.tool("search_context", query="secret_9 zanzibar")
    assert "m00009" not in near and near.count("\n  ") == near.count("partial match") > 0
    assert "narrow the query" in desk.tool("search_context", query="secret_", limit=2)
    assert desk.tool("search_context", query=" ").startswith("Refused: query")


def test_checkpoints_take_one_hit_at_most_and_none_while_in_view():
    desk = Desk()
    desk.read(8)
    turn = desk.turn
    for number in (1, 2, 3):
        newest = turn.add_block("checkpoint", f"zanzibar, fold {number}", 0, 5)
    assert re.findall(r"^- (b\d)", desk.tool("search_context", query="zanzibar"), re.M) == ["b3"]
    first = turn.add_block("digest", newest.text, 0, 5, children=[newest.number])
    second = turn.add_block("digest", "A later chapter.", 5, 9)
    turn.rewrite("test", [turn.cover(first), turn.cover(second)])
    assert desk.tool("search_context", query="zanzibar").startswith("No match")
    assert absence(turn, newest) == ""
    assert "in b5 (digest)" in desk.tool("search_context", query="secret_7", limit=1)


def test_a_preview_surrounds_the_match():
    text = "a " * 5000 + "the needle\nis here " + "b " * 5000
    start, line = preview(text, "needle", 10_004)
    assert "the needle is here" in line and len(line) <= 200
    assert "needle" in text[start : start + 100]


def test_a_pointer_to_a_hidden_result_gets_it_back_without_a_rewrite():
    desk = Desk()
    desk.read(8)
    desk.compress(2, 7)
    desk.before()
    for _ in range(2):
        desk.call("read", POINTER, path="f5.py")
        desk.before()
    assert desk.turn.view.messages[-3].text.endswith(desk.branch.messages[4].text)
    assert desk.turn.view.messages[-1].text == POINTER
    assert len(desk.log.plans) == 1


def test_a_pointer_is_restored_only_once_a_rewrite_hides_its_target():
    desk = Desk()
    desk.read(8)
    desk.call("read", POINTER, path="f5.py")
    desk.compress(8, 13)
    desk.before()
    assert desk.turn.view.messages[-1].text == POINTER
    desk.compress(2, 7)
    desk.before()
    assert "secret_5" in desk.turn.view.messages[-1].text


def test_a_restored_result_is_cut_to_the_room():
    desk = Desk(window=20_000)
    desk.read(size=200_000)
    desk.read(3)
    desk.compress(2, 5)
    desk.call("read", POINTER, path="f3.py")
    desk.before()
    assert 18_000 < desk.turn.tokens <= 19_000
    assert "retrieve m00003.1 from offset" in desk.text
