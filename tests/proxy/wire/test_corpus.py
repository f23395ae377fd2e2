from pathlib import Path

import pytest

from bench.protocols import measure

CORPUS = Path(__file__).parents[4] / "shared" / "corpus"


@pytest.mark.external
async def test_a_recorded_session_costs_the_same_in_every_protocol():
    lanes = await measure([CORPUS / "claude-entire-review.json.gz"], turns=90)
    for lane in lanes:
        assert (lane.faults, len(lane.delays)) == ([], 90)
        assert lane.cost < 1.1 * lanes[0].cost
