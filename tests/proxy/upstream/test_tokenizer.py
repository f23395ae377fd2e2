import pytest
import tiktoken.load
import tiktoken.registry

from foldline.engines.core.message import Message, Part
from foldline.proxy.upstream import tokenizer


@pytest.mark.parametrize("content", [None, b"half of a vocabulary"])
def test_a_missing_or_damaged_vocabulary_is_not_fetched(tmp_path, monkeypatch, content):
    fetched = []
    monkeypatch.setattr(tiktoken.load, "read_file", fetched.append)
    monkeypatch.setattr(tiktoken.registry, "ENCODINGS", {})
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    if content:
        (tmp_path / tokenizer.VOCABULARY).write_bytes(content)
    message = Message.of(b"", "user", [Part("text", "Some words to count.")])
    assert not tokenizer.available()
    assert tokenizer.count([message]) == message.tokens
    assert not fetched
