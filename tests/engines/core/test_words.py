import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.words import keywords, locate, near_misses, pieces, terms, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("src/a_b.py:12", "src a b py 12"),
        ('"one\\ntwo\\t\\"three\\""', "one two three"),
        ("Café → Straße", "Cafe Strasse"),
        ("用API连接", "用 API 连 接"),
        ("\\u8fde\\u63a5 \\ud83c", "连 接"),
        ("a\0b\ud800c", "a b c"),
    ],
)
def test_words_drop_punctuation_escapes_and_accents(text, expected):
    assert words(text) == expected.split()


def test_identifier_is_indexed_whole_and_by_its_pieces():
    assert pieces("parseHTTPReply2") == ("parse", "HTTP", "Reply", "2")
    assert terms("The getName()").split() == ["The", "getName", "get", "Name"]


def test_keywords_pair_unspaced_characters_and_skip_single_letters():
    assert keywords("a bug 数据库") == [("bug",), ("数", "据"), ("据", "库")]
    assert keywords("x") == [("x",)]


def test_near_misses_are_one_slip_away_in_the_same_alphabet():
    assert {"form", "frm", "frog", "frome"} <= set(near_misses("From"))
    assert "мир" in near_misses("мор")


@pytest.mark.parametrize(
    ("text", "query", "rest"),
    [
        ("Retry x; retry y", "retry", "retry y"),
        ("İİ then RETRY", "retry", "RETRY"),
        ('say hi {"a": "say \\"hi\\""}', 'say "hi"', 'say \\"hi\\""}'),
        ("cache " + "x " * 200 + "expired caches", "cache expires", "expired caches"),
        ("see user_name", "userName", "user_name"),
        ("the worker", "wroker", "worker"),
        ("检查连接是否正常", "怎么连接", "连接是否正常"),
        ("nothing here", "zzz", "nothing here"),
    ],
)
def test_locate_finds_the_best_match(text, query, rest):
    assert text[locate(text, query) :] == rest


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters()), st.text(st.characters(), max_size=8))
def test_locate_stays_inside_any_text(text, query):
    assert 0 <= locate(text, query) <= len(text)


def test_no_character_gives_a_word_that_holds_syntax():
    found = "".join(words("".join(map(chr, range(0x20000)))))
    assert all(character.isalnum() for character in found if character.isascii())
