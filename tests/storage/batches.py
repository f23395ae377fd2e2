"""Batches for tests, and text to put in them."""

import random

from foldline.engines.core.message import fingerprint
from foldline.engines.core.records import Notice
from foldline.engines.core.refs import Ref
from foldline.storage.store import Batch, Document, Identity


def identity(session="s", owner="alice", **fields):
    return Identity(session, owner, "", "chat", **{"created": 1.0} | fields)


def notice(text):
    return Notice(1, 0, "test", text)


async def say(store, *texts, session="s", owner="alice", role="tool", time=2.0, **fields):
    """Append each text as a record, an original and a document, numbered on from the last."""
    stamp = await store.stamp(session)
    documents = [
        Document(Ref("m", number), role, text, time)
        for number, text in enumerate(texts, stamp.length + 1)
    ]
    raws = [text.encode(errors="surrogatepass") for text in texts]
    records = [notice(raw[:200].decode(errors="replace")) for raw in raws]
    originals = {fingerprint(raw): raw for raw in raws}
    await store.append(
        Batch(identity(session, owner), stamp, time, records, originals, documents, **fields)
    )


async def holds(store, text, session="s"):
    content = fingerprint(text.encode())
    return await store.originals(session, [content]) == {content: text.encode()}


async def numbers(store, query, limit=10, session="s", **options):
    return [hit.ref.number for hit in await store.search(query, limit, session=session, **options)]


def prose(seed, lines):
    """Lines of words that no other seed gives."""
    chance = random.Random(seed)
    vocabulary = ["".join(chance.choices("bcdfghjkmpqvwxz", k=9)) for _ in range(200)]
    return "".join(" ".join(chance.choices(vocabulary, k=6)) + "\n" for _ in range(lines))
