"""How many rewrites brought in a fold, and what folds cost, in a store of finished sessions.

    python bench/folds.py DATABASE

Give the proxy that the replay benchmark starts a `--db` that outlasts the run.
"""

import asyncio
import sys
from collections import Counter

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.turn import Terms, Turn
from foldline.engines.core.view import Viewer
from foldline.engines.fold.state import fold_status
from foldline.proxy.wire.chat.wire import Chat
from foldline.storage.opening import open_store


async def main(location):
    store, total = await open_store(location), Counter()
    try:
        for listing in await store.listings(10_000):
            log = Log(await store.records(listing.identity.id))
            branch = Branch(log.path(len(log.entries)))
            status = fold_status(Turn(log, branch, Viewer(Chat()), Terms(), 0.0))
            counts = Counter(rewrites=status.rewrites, landed=status.landed)
            counts.update(attempt.outcome for attempt in status.attempts)
            counts["cost"] = round(sum(attempt.cost for attempt in status.attempts))
            print(listing.identity.id, dict(counts))
            total.update(counts)
    finally:
        await store.close()
    print("all", dict(total), f"share {total['landed'] / max(total['rewrites'], 1):.3f}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
