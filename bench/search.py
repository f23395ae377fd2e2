"""Does a search find the facts that turns needed, and does it stay fast in a long session?

Run `python -m bench.search ../shared`. It exits with 1 if a figure misses its target.
"""

import argparse
import asyncio
import itertools
import random
import re
import statistics
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import orjson

from foldline.engines.core.message import count_tokens
from foldline.engines.core.refs import Ref
from foldline.proxy.wire.chat.wire import Chat
from foldline.storage.opening import open_store
from foldline.storage.store import Batch, Document, Identity, Stamp, Store

HITS = 5
VISIBLE_TURNS = 10
LEAST_RECALL = 0.95
MOST_SLOWDOWN = 3.0


def documents_of(transcript):
    messages = (Chat().describe(orjson.dumps(message)) for message in transcript.messages)
    return [Document(Ref("m", n), m.role, m.text, float(n)) for n, m in enumerate(messages)]


async def store_session(store: Store, documents) -> str:
    identity = Identity(uuid.uuid4().hex, uuid.uuid4().hex, "", "chat", time.time())
    for start in range(0, len(documents), 50):
        await store.append(Batch(identity, Stamp(), 0.0, documents=documents[start : start + 50]))
    await store.search("index everything", 1, session=identity.id)
    return identity.id


async def recall(store: Store, transcript, readable) -> list[tuple[str, bool]]:
    """Each fact that only hidden messages held when it was needed, and whether a hit holds it."""
    session = await store_session(store, documents_of(transcript))
    texts = list(map(readable, transcript.messages))
    needs = transcript.needs()
    replies = list(needs)
    outcomes = []
    for turn, facts in enumerate(needs.values()):
        hidden = replies[max(turn - VISIBLE_TURNS, 0)]
        for fact in (fact for fact, far in facts.items() if far):
            hits = await store.search(
                fact, HITS, session=session, accept=lambda hit, stop=hidden: hit.ref.number < stop
            )
            outcomes.append((fact, any(fact in texts[hit.ref.number] for hit in hits)))
    await store.delete(session)
    return outcomes


def repeated(documents, tokens: int):
    """A session of this length. Each lap marks its lines, so that no passage is shared."""
    laps = ((lap, document) for lap in itertools.count() for document in documents)
    for number, (lap, document) in enumerate(laps):
        text = re.sub(r"(\n|\\n)", rf" {lap}\1", document.text)
        yield Document(Ref("m", number), document.role, text, float(number))
        if (tokens := tokens - count_tokens(text)) <= 0:
            return


def query_kinds(documents, facts: list[str]) -> dict[str, list[str]]:
    chance = random.Random(1)
    text = "\n".join(document.text for document in documents)
    counts = Counter(re.findall(r"\b[a-z]{3,}\b", text))
    common = [word for word, _ in counts.most_common(1000)]
    long = chance.sample([word for word in common if len(word) > 6], 30)
    return {
        "facts": chance.sample([fact for fact in facts if fact in text], 60),
        "commonest words": common[:30],
        "common words": chance.sample(common, 30),
        "four common words": [" ".join(chance.sample(common[:200], 4)) for _ in range(30)],
        "typos": [word[:2] + word[3] + word[2] + word[4:] for word in long],
    }


async def slowdowns(stores: list[Store], documents, facts: list[str]) -> list[float]:
    random.Random(1).shuffle(documents)
    short, long = (list(repeated(documents, tokens)) for tokens in (10**6, 10**7))
    sessions = [await store_session(*pair) for pair in zip(stores, (short, long), strict=True)]

    async def seconds(store: Store, session: str, query: str) -> float:
        start = time.perf_counter()
        await store.search(query, HITS, session=session)
        return time.perf_counter() - start

    ratios = []
    for kind, queries in query_kinds(short, facts).items():
        times: list[list[float]] = [[], []]
        for query in queries:
            for store, session, taken in zip(stores, sessions, times, strict=True):
                taken.append(min([await seconds(store, session, query) for _ in range(3)]))
        before, after = (1000 * statistics.mean(taken) for taken in times)
        ratios.append(after / before)
        print(f"{kind:18} 1M: {before:5.1f} ms  10M: {after:5.1f} ms  {ratios[-1]:.2f}×")
    for store, session in zip(stores, sessions, strict=True):
        await store.delete(session)
    return ratios


async def main(shared: Path, locations: list[str]) -> bool:
    sys.path.insert(0, str(shared / "yardstick"))
    from transcript import Transcript, readable

    transcripts = [Transcript.load(path) for path in sorted(shared.glob("corpus/*.json.gz"))]
    stores = [await open_store(location) for location in locations]
    try:
        outcomes = [
            pair for each in transcripts for pair in await recall(stores[0], each, readable)
        ]
        share = statistics.mean(found for _, found in outcomes)
        print(f"found among the first {HITS} hits: {share:.1%} of {len(outcomes)} facts")
        documents = [document for each in transcripts for document in documents_of(each)]
        ratios = await slowdowns(stores, documents, [fact for fact, _ in outcomes])
    finally:
        for store in stores:
            await store.close()
    return share >= LEAST_RECALL and max(ratios) <= MOST_SLOWDOWN


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds corpus/ and yardstick/")
    parser.add_argument("--db", nargs=2, help="two empty databases; by default, SQLite files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        databases = arguments.db or [f"{folder}/short.db", f"{folder}/long.db"]
        sys.exit(not asyncio.run(main(arguments.shared, databases)))
