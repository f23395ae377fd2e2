import time

import pytest

from foldline.engines.economics.report import Totals
from foldline.proxy.health import Health
from foldline.proxy.launch.farewell import farewell
from foldline.proxy.launch.tally import Tally


@pytest.mark.parametrize(
    ("amounts", "said"),
    [
        ({"cost_dollars": 1, "baseline_dollars": 4}, "(75%): $1.00 against a baseline of $4.00"),
        ({"cost": 1100, "baseline": 1000}, "Saved -100 tok (-10%)"),
        ({"cost_dollars": 1, "baseline_dollars": 4, "unpriced": 1}, "no known price"),
        ({"cost": 0, "baseline": 0}, "none was answered"),
    ],
)
def test_the_saving_is_told_as_it_was(amounts, said):
    health = Health(time.time)
    health.totals = Totals(turns=2, rewrites=1, **{"cost": 500, "baseline": 1000} | amounts)
    (line,) = farewell(health, Tally(), {})
    assert line.startswith("2 requests, 1 rewrite")
    assert said in line
