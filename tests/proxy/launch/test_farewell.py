import time

import pytest

from engines.report import Totals
from proxy.health import Health
from proxy.launch.farewell import farewell


@pytest.mark.parametrize(
    ("amounts", "said"),
    [
        ({"cost_dollars": 1, "baseline_dollars": 4}, "Saved 75%: $1.00 against $4.00"),
        ({"cost": 1100, "baseline": 1000}, "Cost 10% more: the price of 1,100 input tokens"),
        ({"cost_dollars": 1, "baseline_dollars": 4, "unpriced": 1}, "Saved 50%: the price of"),
        ({"cost": 0, "baseline": 0}, "none was answered"),
    ],
)
def test_the_saving_is_told_as_it_was(amounts, said):
    health = Health(time.time)
    health.totals = Totals(turns=2, rewrites=1, **{"cost": 500, "baseline": 1000} | amounts)
    (line,) = farewell(health, {})
    assert line.startswith("2 requests, 1 rewrite")
    assert said in line
