"""The default engines against no proxy, on sessions that are unkind to them."""

import pytest

from bench import economy_sessions as sessions
from foldline.storage.sql.database import run
from foldline.storage.sql.sql_store import SqlStore

MODEL, TURNS = "gpt-5", 36


async def cost_ratios(kind, clients, turns=TURNS):
    plain = await sessions.direct(kind, turns, MODEL, clients)
    proxied = await sessions.proxied(kind, turns, MODEL, clients)
    return [own / base for own, base in zip(proxied.costs, plain.costs, strict=True)], proxied


@pytest.mark.parametrize("kind", [sessions.research, sessions.screenshots, sessions.pauses])
async def test_a_session_never_costs_much_more_and_ends_cheaper(kind, clients):
    ratios, _ = await cost_ratios(kind, clients)
    assert max(ratios) <= 1.15
    assert ratios[-1] < 0.92


async def test_a_chat_without_tools_costs_the_same(clients):
    ratios, _ = await cost_ratios(sessions.chat, clients)
    assert ratios == pytest.approx([1.0] * TURNS)


async def stored_bytes(store):
    """Of every table and index. In so small a file, the count of whole pages turns on the salt."""
    await store.search("index what there is", 1)
    # Unmerged, the index's size depends on the batches that it got.
    await store._database.write(run("INSERT INTO words (words) VALUES ('optimize')"))
    [(size,)] = await store._database.read(run("SELECT sum(payload) FROM dbstat"))
    return size


@pytest.mark.usefixtures("only_searches_index")
@pytest.mark.parametrize("kind", sessions.SLIDING)
async def test_a_sliding_history_wastes_neither_money_nor_disk(kind, clients, monkeypatch):
    monkeypatch.setattr(SqlStore, "size", stored_bytes)
    # The thirds that are compared must each see the window's pages, of all sizes, pass twice.
    turns = 6 * sessions.STEPS_KEPT if kind is sessions.sliding_window else TURNS
    ratios, proxied = await cost_ratios(kind, clients, turns)
    assert ratios[-1] <= 1.1
    assert proxied.role_calls <= 4
    assert proxied.disk_growth <= 1.35
