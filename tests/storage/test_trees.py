import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.storage.sql.trees import document_tree, original_tree
from tests.storage.batches import prose

RUNS = st.tuples(
    st.sampled_from(["a", "数", "🎉", "\n", "\\n", "b c", "é\n"]), st.integers(0, 6000)
)
TEXTS = st.lists(RUNS, max_size=8).map(lambda runs: "".join(text * count for text, count in runs))


def leaves(piece):
    return [leaf for child in piece.children for leaf in leaves(child)] or [piece]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TEXTS)
def test_pieces_cover_a_text_exactly(text):
    chunks = leaves(original_tree(text.encode(), b""))
    assert b"".join(chunk.data for chunk in chunks) == text.encode()
    passages = leaves(document_tree(text, b""))
    assert "".join(passage.data.decode()[: passage.length] for passage in passages) == text


def test_phrase_in_a_huge_line_is_whole_in_some_passage():
    words = prose(1, 500).split()
    passages = [leaf.data.decode() for leaf in leaves(document_tree(" ".join(words), b""))]
    for start in range(len(words)):
        assert any(" ".join(words[start : start + 12]) in passage for passage in passages)


@pytest.mark.parametrize("line_end", ["\n", "\\n", " "])
def test_text_that_moves_keeps_most_of_its_passages(line_end):
    text = prose(1, 8000).replace("\n", line_end)
    before = {leaf.hash for leaf in leaves(document_tree(text, b""))}
    for dropped in (7, 1000, 1700, 30_000):
        after = {leaf.hash for leaf in leaves(document_tree(text[dropped:], b""))}
        assert len(after - before) < len(before) / 8


def test_scopes_have_no_hash_in_common():
    data = prose(1, 2000).encode()
    alice, bob = ({leaf.hash for leaf in leaves(original_tree(data, s))} for s in (b"a", b"b"))
    assert not alice & bob
