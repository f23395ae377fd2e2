"""Generated sessions of work that is not coding, and of agents whose tools work in plain text."""

import json

import pytest

from bench.economy_sessions import prose
from tests.engines.desk import Desk
from tests.engines.digest.sessions import record, request


def test_research_keeps_each_pages_address_and_figures():
    desk = Desk("digest")
    for page in range(30):
        figure = f"The harbour took in {4100 + page} tons of grain."
        text = f"{prose(page, 9000)}\n{figure}\n{prose(-page, 5000)}"
        desk.call("web_fetch", text, url=f"https://example.org/archive/{page}")
        request(desk)
    assert desk.turn.tokens < desk.branch.tokens() / 2
    for page in range(30):
        assert f"example.org/archive/{page}" in desk.text
        assert f"took in {4100 + page} tons" in desk.text


@pytest.mark.parametrize("as_json", [True, False])
def test_the_figures_of_customer_records_are_there_for_the_final_answer(as_json):
    desk = Desk("digest")
    for number in range(50):
        fields = {"id": f"C{number}", "notes": prose(number, 6000), "balance": 7000.25 + number}
        lines = "\n".join(f"{name}: {value}" for name, value in fields.items())
        desk.call("get_customer", json.dumps(fields) if as_json else lines, id=f"C{number}")
        request(desk)
    assert desk.log.plans
    assert all(str(7000.25 + number) in desk.text for number in range(50))


@pytest.mark.parametrize("window", [16_000, 200_000])
def test_a_conversation_in_chinese_is_kept_whole_and_fits(window):
    desk = Desk("digest", window=window)
    said = []
    for number in range(30):
        said += [
            f"第{number}章已经核对完毕。有三处数字不一致。",
            f"请继续核对第{number + 1}章。不要改动原文。",
        ]
        desk.call("查阅", "这是档案里的一段很长的记载。" * 200, 章节=str(number))
        desk.add("assistant", said[-2])
        desk.add("user", said[-1])
        request(desk)
        assert desk.turn.tokens <= window
    assert desk.log.plans
    assert all(words in desk.text for words in said)


@pytest.mark.parametrize(
    ("reply", "wrapper"),
    [
        ("<read_file><path>f{}.py</path></read_file>", "[read_file for 'f{}.py'] Result:\n"),
        ("Thought: next.\n<code>\nprint(read({}))\n</code>", "Observation:\nStep {}\n"),
        ("Run this:\n```bash\ncat f{}.py\n```", "I ran this command:\n\ncat f{}.py\n\n"),
    ],
)
def test_results_in_user_messages_are_folded_and_the_real_words_stay(reply, wrapper):
    desk = Desk("digest")
    desk.terms.takes_tools = desk.terms.can_look_up = False
    desk.say("Leave the public API alone.")
    for number in range(50):
        desk.add("assistant", reply.format(number))
        desk.add("user", wrapper.format(number) + prose(number, 8000))
        request(desk)
    assert desk.log.plans[0].reason == "rent reached price"
    assert desk.turn.tokens < desk.branch.tokens() * 0.6
    assert record(desk).count("<user-said from") == 1
    assert "Leave the public API alone.</user-said>" in record(desk)


def test_a_plain_chat_stays_as_it_is():
    desk = Desk("digest")
    desk.terms.takes_tools = desk.terms.can_look_up = False
    for number in range(40):
        desk.add("assistant", prose(number, 5000))
        desk.add("user", prose(-number, 5000))
        assert not request(desk)


def test_in_doubt_short_messages_outlast_long_ones():
    desk = Desk("digest", window=16_000)
    desk.terms.takes_tools = desk.terms.can_look_up = False
    for number in range(60):
        desk.say(f"Mind rule {number}." if number % 5 == 0 else prose(number, 6000))
        request(desk)
    assert all(f"Mind rule {number}." in desk.text for number in range(0, 60, 5))
