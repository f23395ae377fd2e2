import pytest

from tests.support.script import Answer, Call
from tests.support.visiting import foldline, worked


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(engines=[])


async def test_one_session_s_many_hits_hide_no_other_and_all_can_be_paged(proxy, database):
    await worked(proxy, 0, "old", task="A walrus, long ago. " + "padding " * 200)
    busy = proxy.agent(headers={"X-Session-Id": "busy"})
    for number in range(70):
        busy.add_user(f"walrus {number}")
    await busy.send()
    found = await proxy.get("/admin/search?q=walrus")
    assert [row["name"] for row in found["sessions"]] == ["busy", "old"]
    assert (len(found["hits"]), found["more_in"]) == (4, [found["sessions"][0]["id"]])
    first = await proxy.get("/admin/search?q=walrus&limit=3")
    rest = await proxy.get(f"/admin/search?q=walrus&limit=3&offset={first['next_offset']}")
    assert (first["hits"] + rest["hits"], rest["next_offset"]) == (found["hits"], None)

    refs = []
    offset = 0
    while offset is not None:
        page = await proxy.get(f"/admin/search?q=walrus&session=busy&offset={offset}")
        refs += [hit["ref"] for hit in page["hits"]]
        offset = page["next_offset"]
    assert len(refs) == len(set(refs)) == 70
    assert (
        "--offset 20" in (await foldline(database, "search", "walrus", "--session", "busy")).stdout
    )


async def test_ids_are_found(proxy, upstream):
    upstream.queue(Answer(calls=[Call("read", id="call_Xy7")]))
    agent = await worked(proxy, 0)
    await agent.answer("Done.")
    id = (await proxy.get("/status/task"))["id"]
    for query in (id, "task", id[-12:]):
        assert [row["id"] for row in (await proxy.get(f"/admin/search?q={query}"))["named"]] == [id]
    for query, refs in (("call_Xy7", ["m00002", "m00003"]), ("m3", ["m00003"])):
        hits = (await proxy.get(f"/admin/search?q={query}&session=task"))["hits"]
        assert [hit["ref"] for hit in hits] == refs


async def test_a_loose_match_is_marked_and_colour_hides_nothing(proxy):
    await worked(proxy, 0, task="3 tests \x1b[1;31mFAILED\x1b[0m in checkout")
    queries = {"3+tests+failed": False, "chekout": True, "failed+zebra": True, "4+tests": True}
    for query, loose in queries.items():
        [hit] = (await proxy.get(f"/admin/search?q={query}"))["hits"]
        assert (hit["loose"], hit["preview"]) == (loose, "3 tests FAILED in checkout")
    assert '<mark id="match">FAILED</mark>' in await proxy.get("/ui/sessions/task/refs/m1?q=failed")
