"""Whether the default engines ever cost more than no proxy. It exits 1 if they do.

    python -m bench.economy [--turns 120] [--only KIND]

It plays generated sessions of kinds that the recorded ones lack.
"""

import argparse
import sys
from operator import truediv

import uvloop

from bench import economy_sessions
from tests.support.agent import Clients

MOST_AT_ANY_TURN = 1.15
MOST_GENERATED = 1.1
MOST_DISK_GROWTH = 1.35


async def generated(args):
    clients, held = Clients(), True
    print(f"{'':22}{'':18}{'cost':>8}{'worst':>8}{'role calls':>12}{'disk MB':>9}{'growth':>9}")
    for kind in (kind for kind in economy_sessions.KINDS if args.only in kind.__name__):
        for model in economy_sessions.MODELS:
            plain = await economy_sessions.direct(kind, args.turns, model, clients)
            whole = await economy_sessions.proxied(kind, args.turns, model, clients)
            ratios = list(map(truediv, whole.costs, plain.costs))
            cost, worst, growth = ratios[-1], max(ratios), whole.disk_growth
            held &= (
                cost <= MOST_GENERATED and worst <= MOST_AT_ANY_TURN and growth <= MOST_DISK_GROWTH
            )
            print(
                f"{kind.__name__:22}{model:18}{cost:7.3f}x{worst:7.3f}x{whole.role_calls:12}"
                f"{whole.disk[-1] / 1e6:9.1f}{growth:8.1f}x",
                flush=True,
            )
    await clients.close()
    return held


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=120)
    parser.add_argument("--only", default="", help="part of a kind's name")
    sys.exit(not uvloop.run(generated(parser.parse_args())))
