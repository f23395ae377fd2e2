"""Sessions for the digest's tests, and ways to look at what it made of them."""

import json

from foldline.engines.digest.engine import Digest, DigestOptions
from foldline.engines.economics.scheduler import Scheduler
from tests.engines.desk import WIRE, Desk

DIGEST = Digest(Scheduler(), DigestOptions())


def long_desk(engines="digest", **options):
    desk = Desk(engines, **options)
    desk.read(40, size=8000)
    return desk


def request(desk, engine=DIGEST, **flags):
    """Runs the digest alone on the newest request. True if it rewrote."""
    plans = len(desk.log.plans)
    for name, value in flags.items():
        setattr(desk.turn, name, value)
    desk.run(engine.before(desk.turn))
    desk.run(engine.after(desk.turn))
    return len(desk.log.plans) > plans


def digested(desk, tokens=100_000):
    """The view's text once all that has happened so far has gone into the record."""
    desk.call("Grep", "match\n" * 8000, pattern="filler")
    for _ in range(3):
        desk.call("Grep", "none", pattern="filler")
    assert DIGEST.shrink(desk.turn, tokens, "test")
    return desk.text


def record(desk):
    """The text of the blocks in view."""
    return "\n".join(desk.log.blocks[cover.block].text for cover in desk.turn.view.covers)


def in_order(text, *pieces):
    places = [text.index(piece) for piece in pieces]
    return places == sorted(places)


def user(text):
    return WIRE.describe(json.dumps({"role": "user", "content": text}).encode())


def cover_with(desk, kind, text, start, stop):
    block = desk.turn.add_block(kind, text, start, stop)
    desk.turn.rewrite(kind, [*desk.turn.view.covers, desk.turn.cover(block)])
    return block
