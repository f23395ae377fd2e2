"""Turns that the first release stored show what can be rebuilt, and say what cannot."""

import json
import lzma
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "storage" / "released"


async def test_every_turn_opens_and_the_last_has_the_blocks_that_its_model_saw(
    start_proxy, tmp_path
):
    db = tmp_path / "released.db"
    db.write_bytes(lzma.decompress((FOLDER / "sqlite.db.xz").read_bytes()))
    released = json.loads(lzma.decompress((FOLDER / "sqlite.json.xz").read_bytes()))
    proxy = await start_proxy(db=str(db))
    rows = {row["id"]: row for row in (await proxy.get("/admin/sessions"))["sessions"]}
    assert sum(row["errors"] for row in rows.values()) == 1
    for session in released["sessions"]:
        row = rows[session["id"]]
        assert row["prompt"].startswith(("Read the next files.", "# secret_1"))
        for turn in range(1, row["turns"] + 1):
            shown = await proxy.get(f"/admin/sessions/{row['id']}/turns/{turn}?limit=1")
            assert (shown["request"], "stored before" in shown["caveats"][0]) == (None, True)
            assert shown["view"] and shown["system"]
        text = "\n".join(item["text"] for item in shown["view"])
        assert all(block in text for block in session["blocks_in_view"]), row["id"]
        assert "cannot be shown" in await proxy.get(f"/ui/sessions/{row['id']}")
    days = (await proxy.get("/admin/totals"))["groups"]
    assert sum(day["turns"] for day in days) == sum(row["turns"] for row in rows.values())
