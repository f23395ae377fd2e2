"""Originals that are found by a name."""

from foldline.storage.store import Named
from tests.storage.batches import say


async def test_name_means_what_it_was_last_given_to_and_goes_with_its_session(store):
    await say(store, "first", names={b"moved": b"1", b"kept": b"2"})
    await say(store, "second", session="other", names={b"moved": b"3"})
    asked = [b"moved", b"kept", b"unknown"]
    assert await store.named(asked) == {b"moved": Named("other", b"3"), b"kept": Named("s", b"2")}
    await store.delete("other")
    await say(store, "again", session="other")
    assert await store.named(asked) == {b"kept": Named("s", b"2")}
