"""How true the reported cost and saving are, against the field benchmark's own bills.

    python -m bench.savings [--every N]

It runs `../shared/yardstick/field.py`, and compares what `/status` would give for each session
with the stand-in provider's bill, and with its bill for the same agent without a proxy.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from foldline.storage.opening import open_store

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


async def play(every: int, database: Path) -> tuple[dict, list]:
    """The benchmark's figures, and each session's name, agent and two bills."""
    sys.path.insert(0, str(SHARED / "yardstick"))
    import field

    bills = []
    summarise = field.report

    def keep_bills(tally, found):
        bills.extend(found)
        return summarise(tally, found)

    field.report = keep_bills
    program = Path(sys.executable).with_name("foldline")
    options = argparse.Namespace(
        proxy=f"{program} serve --port {{port}} --upstream {{upstream}} --db {database}",
        roles=str(ROOT / "bench" / "roles.py"),
        prefix="",
        resumed=False,
        views=None,
    )
    paths = sorted((SHARED / "field").glob("*.json.gz"))[::every]
    return await field.measure(paths, [], options), bills


async def measure(every: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "log.db"
        found, bills = await play(every, database)
        store = await open_store(str(database))
        reported = {one.identity.name: one.totals for one in await store.listings(len(bills), 0)}
        await store.close()

    sums = defaultdict(Counter)
    for name, agent, proxied, alone in bills:
        for group in (agent, "all"):
            sums[group].update(
                sessions=1,
                saving_nothing=proxied.total() >= alone.total() * 0.99,
                alone=alone.total(),
                cost=proxied.total(),
                # The benchmark adds a lookup for each missed turn, which no provider billed.
                billed=proxied.total() - proxied["lookups"],
                reported_cost=reported[name].cost,
                reported_saving=reported[name].baseline - reported[name].cost,
                reads=proxied["reads"],
                reads_alone=alone["reads"],
            )
    agents = {group: _ratios(total) for group, total in sorted(sums.items())}
    return {key: found[key] for key in ("figures", "bill, with the proxy")} | {"agents": agents}


def _ratios(total: Counter) -> dict:
    def cost_with_reads_at(share: float) -> float:
        """The same decisions, billed with reads at this share of their price."""
        proxied = total["cost"] - total["reads"] * (1 - share)
        return proxied / (total["alone"] - total["reads_alone"] * (1 - share))

    return {
        "sessions": total["sessions"],
        "saving nothing": total["saving_nothing"] / total["sessions"],
        "cost": total["cost"] / total["alone"],
        "cost, reads at half the price": cost_with_reads_at(0.5),
        "cost, reads at a quarter": cost_with_reads_at(0.25),
        "reported cost / bill": total["reported_cost"] / total["billed"],
        "true saving": 1 - total["cost"] / total["alone"],
        "reported saving": total["reported_saving"] / total["alone"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take every Nth session")
    print(json.dumps(asyncio.run(measure(parser.parse_args().every)), indent=2))
