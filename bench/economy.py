"""Whether the default engines ever cost more than no proxy. It exits 1 if they do.

    python -m bench.economy generated [--turns 120] [--only KIND]
    python -m bench.economy cuts YARDSTICK_FOLDER SESSION.json.gz...

`cuts` ends each recorded session early, and has the replay benchmark play and bill it.
"""

import argparse
import asyncio
import importlib
import sys
import tempfile
from dataclasses import replace
from operator import truediv
from pathlib import Path

import aiohttp
import uvloop
from aiohttp.test_utils import TestServer

from bench import economy_sessions, roles
from bench.processes import foldline
from tests.support.agent import Clients

LENGTHS = (10, 25, 50, 100)
MOST_FOR_A_CUT, MOST_FOR_A_LENGTH, MOST_GENERATED = 1.15, 1.0, 1.1
MOST_DISK_GROWTH = 1.35
SIDE_BY_SIDE = 3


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
                cost <= MOST_GENERATED and worst <= MOST_FOR_A_CUT and growth <= MOST_DISK_GROWTH
            )
            print(
                f"{kind.__name__:22}{model:18}{cost:7.3f}x{worst:7.3f}x{whole.role_calls:12}"
                f"{whole.disk[-1] / 1e6:9.1f}{growth:8.1f}x",
                flush=True,
            )
    await clients.close()
    return held


async def cuts(args):
    sys.path.insert(0, str(args.yardstick))
    replay = importlib.import_module("replay")
    sessions, held = list(map(replay.Transcript.load, args.sessions)), True
    # With no proxy, the tokens are the same at any prices.
    plain = await _played(replay, sessions, next(iter(replay.MODELS)), proxied=False)
    print(f"{'':18}{'turns':>6}{'total':>9}{'worst':>9}")
    for model in replay.MODELS:
        runs = await _played(replay, sessions, model, proxied=True)
        options = argparse.Namespace(model=model)
        for turns in LENGTHS:
            costs = {
                name: [
                    replay.figures(r[turns][name], relayed, options)["cost"] for r in (runs, plain)
                ]
                for name, relayed in plain[turns].items()
            }
            total = sum(own for own, _ in costs.values()) / sum(base for _, base in costs.values())
            worst, name = max((own / base, name) for name, (own, base) in costs.items())
            held &= round(total, 3) <= MOST_FOR_A_LENGTH and worst <= MOST_FOR_A_CUT
            print(f"{model:18}{turns:6}{total:8.3f}x{worst:8.3f}x  {name}", flush=True)
    return held


async def _played(replay, sessions, model, proxied):
    """A run for each length and session, each with a credential and a cache of its own."""
    window = replay.MODELS[model].window
    provider = replay.Provider(window if proxied else None, True, roles.reply)
    runs, places = {turns: {} for turns in LENGTHS}, asyncio.Semaphore(SIDE_BY_SIDE)

    async def play(client, origin, session, turns):
        account = replay.Account(replace(session, name=f"{session.name}-{turns}"))
        provider.accounts[account.transcript.name] = account
        run = runs[turns][session.name] = replay.Run([account])
        options = argparse.Namespace(model=model, turns=turns, no_session_header=False)
        async with places:
            await replay.play(client, f"{origin}/v1/chat/completions", account, run, options)
        if run.faults:
            sys.exit(run.faults[0])

    async def play_all(origin):
        async with aiohttp.ClientSession() as client:
            await asyncio.gather(*(play(client, origin, s, n) for s in sessions for n in LENGTHS))
        await asyncio.sleep(1)  # a fold that a cut left running is billed too

    async with TestServer(provider.app) as server:
        origin = f"http://127.0.0.1:{server.port}"
        if not proxied:
            await play_all(origin)
            return runs
        with tempfile.TemporaryDirectory() as folder:
            async with foldline(origin, f"{folder}/log.db", "--window", window) as proxy:
                await play_all(proxy.url)
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("generated")
    command.add_argument("--turns", type=int, default=120)
    command.add_argument("--only", default="", help="part of a kind's name")
    command.set_defaults(run=generated)
    command = commands.add_parser("cuts")
    command.add_argument("yardstick", type=Path)
    command.add_argument("sessions", type=Path, nargs="+")
    command.set_defaults(run=cuts)
    arguments = parser.parse_args()
    sys.exit(not uvloop.run(arguments.run(arguments)))
