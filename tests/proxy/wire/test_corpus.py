from pathlib import Path

import pytest

from bench.protocols import measure

CORPUS = Path(__file__).parents[4] / "shared" / "corpus"


@pytest.mark.external
async def test_recorded_sessions_cost_the_same_in_every_protocol():
    names = ("claude-entire-review", "codex-bridge-tree")
    lanes = await measure([CORPUS / f"{name}.json.gz" for name in names], turns=90)
    for lane in lanes:
        assert (lane.faults, len(lane.delays)) == ([], 180)
        assert lane.cost < 1.1 * lanes[0].cost
