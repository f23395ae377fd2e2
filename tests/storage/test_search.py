import random

import pytest

from foldline.engines.core.refs import Ref
from foldline.storage.search.queries import PAGE
from foldline.storage.store import Batch, Document, Stamp
from tests.storage.batches import identity, numbers, prose, say

TEXTS = [
    "The worker was running migrations when it stalled.",
    "see src/billing/invoice_total.py and getUserNameById",
    '{"path": "a.go", "text": "x := 1\\nretryBudget = \\"ten\\"\\n\\tif err != nil {"}',
    "我们需要检查数据库连接是否正常",
    "Ошибка подключения к серверу",
    "Das Café in der Straße, ΟΔΟΣ",
    "authentication failed with 40123",
    "before\0after \ud800 🎉 <|endoftext|>",
    "C:\\repo\\tests\\main.cs",
    '{"note": "\\u914d\\u7f6e\\u6587\\u4ef6"}',
    "サーバーを再起動しました 데이터베이스를 किताब",
]
QUERIES = {
    1: ["run migration", "STALLS", "worker stalled unheardof", "migartions", "wroker"],
    2: ["src/billing/invoice_total.py", "invoice", "invoiceTotal", "user_name", "getusernamebyid"],
    3: ['retryBudget = "ten"', "if err != nil {", "budget"],
    4: ["连接", "库", "数据库怎么连接"],
    5: ["ОШИБКА", "подключ", "сервиру"],
    6: ["cafe", "strasse", "οδος", "Cafe\u0301"],
    7: ["authen", "authenticat", "autentication", "40123"],
    8: ["after", "before\0after", "endoftext \ud800"],
    9: ["tests", "repo\\tests\\main.cs"],
    10: ["配置"],
    11: ["起動", "ｻｰﾊﾞｰ", "데이터", "किताब"],
}


async def test_stems_pieces_near_misses_and_all_scripts_are_found(store):
    await say(store, *TEXTS)
    expected = {query: [number] for number, queries in QUERIES.items() for query in queries}
    assert {query: await numbers(store, query, 1) for query in expected} == expected


async def test_no_match_is_an_empty_answer(store):
    assert await numbers(store, "连接") == []
    await say(store, *TEXTS)
    for query in ("", "  ", "*", "zebra", "天气"):
        assert await numbers(store, query) == []


async def test_query_is_never_syntax(store):
    await say(store, "cats", "cats NOT dogs", *TEXTS)
    assert await numbers(store, "cats NOT dogs", 1) == [2]
    bits = [*"\"'()*:^&|!<->{}\\?%$;+ \0", "NEAR", " OR ", "terms:", "\ud83d", "℀", "ﷺ", "⑴", "ŉ"]
    bits += ["\u0301", "\u093f", "\u037a", "½", "\\u0027", "\\u0000", "x" * 3000]
    chance = random.Random(1)
    for _ in range(120):
        noise = "".join(chance.choices(bits, k=4))
        assert 2 in await numbers(store, f"dogs {noise}", 20), repr(noise)
        await numbers(store, noise)


async def test_exact_spelling_comes_before_the_phrase_and_the_phrase_before_its_words(store):
    await say(store, prose(1, 30) + "max_retry_count" + "\n" + prose(2, 30))
    await say(store, "max retry counts", "count the retry max", "retry", role="user")
    await say(store, *["max retry count"] * 40, session="s")
    found = await numbers(store, "max_retry_count", 50)
    assert (found[0], found[-2:]) == (1, [3, 4])


async def test_users_outrank_assistants_who_outrank_tools(store):
    await say(store, *(f"filler {number}" for number in range(9)))
    for role in ("assistant", "user", "tool"):
        await say(store, "deploy on friday", role=role)
    assert await numbers(store, "deploy") == [11, 10, 12]


async def test_old_hits_are_found_behind_many_rejected_or_common_ones(store):
    await say(store, "common zebra", *(f"common word {number}" for number in range(6 * PAGE)))
    assert await numbers(store, "common", accept=lambda hit: hit.ref.number == 1) == [1]
    assert await numbers(store, "word zebra", 1) == [1]


async def test_long_document_gives_one_hit_at_the_match(store):
    text = "é数 filler\n" * 9000 + "the needle is here\n" + "needle\n" * 3000
    await say(store, text, time=5.0)
    [hit] = await store.search("the needle is here", 5, session="s")
    assert (hit.ref, hit.offset, hit.time) == (Ref("m", 1), text.index("the needle"), 5.0)


async def test_later_document_adds_to_its_ref(store):
    for text in ("first draft", "second draft"):
        document = Document(Ref("b", 3), "block", text, 1.0)
        await store.append(Batch(identity(), Stamp(), 2.0, documents=[document]))
    for query in ("first", "second", "draft"):
        assert [hit.ref for hit in await store.search(query, 5)] == [Ref("b", 3)]


@pytest.mark.parametrize("lines", [1, 1000])
async def test_search_stays_inside_its_session_or_owner(store, lines):
    for session, owner in (("a1", "alice"), ("b1", "bob"), ("a2", "alice")):
        await say(store, prose(1, lines), session=session, owner=owner)

    async def sessions(**scope):
        return sorted(hit.session for hit in await store.search(prose(1, 1), 9, **scope))

    assert await sessions(session="a1") == ["a1"]
    assert await sessions(session="a2") == ["a2"]
    assert await sessions(owner="alice") == ["a1", "a2"]
    assert await sessions(session="b1", owner="alice") == []
    assert await sessions(owner="") == []
    assert await sessions() == ["a1", "a2", "b1"]


@pytest.mark.parametrize("escape", ["\x1b", "\\u001b"])
async def test_words_printed_in_colour_are_found(store, escape):
    await say(store, f"{escape}[31mFAILED{escape}[0m te{escape}[1;4mst_login")
    for query in ("FAILED", "test_login"):
        [hit] = await store.search(query, 5)
        assert not hit.loose
    [hit] = await store.search("FAILED test_logout", 5)
    assert hit.loose
