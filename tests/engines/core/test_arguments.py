"""Whatever a model passes to a tool, it gets a result, and a refusal changes nothing."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.engines.core.view import unpaired
from foldline.engines.suite import EngineOptions, Suite
from tests.engines.desk import SUMMARY, Desk

REFS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["m", "M000", "b", "s2/m", "m3–m"]),
    st.integers(0, 30),
    st.sampled_from(["", "", ".1", ".9"]),
)
TIMES = st.sampled_from(["2027-01-01", "0001-01-01T00:00+23:00", "9999-12-31T23:59-23:00"])
SCALARS = st.one_of(
    REFS, TIMES, st.none(), st.booleans(), st.integers(), st.floats(), st.just(SUMMARY),
    st.text(st.characters()),
    st.sampled_from(["\ud800", "secret", "messages", "compressed", "{x}"]),
)  # fmt: skip
RANGES = st.fixed_dictionaries({"startId": REFS, "endId": REFS, "summary": st.just(SUMMARY)})
VALUES = st.recursive(
    SCALARS | RANGES,
    lambda inner: st.lists(inner, max_size=3) | inner.map(json.dumps),
    max_leaves=4,
)
TOOLS = {
    (engines, name): list(tool.parameters["properties"])
    for engines in ("acp continuity", "continuity")
    for name, tool in Suite(EngineOptions()).lineup(frozenset(engines.split())).tools.items()
}


@pytest.mark.parametrize(("engines", "name"), TOOLS)
@settings(max_examples=60)
@given(data=st.data())
def test_any_arguments_give_a_result(engines, name, data):
    desk = Desk(engines, window=20_000)
    desk.read(10, 3000)
    desk.tool("context_compact", summary=SUMMARY) if engines == "continuity" else desk.compress(
        2, 7
    )
    objects = st.dictionaries(st.sampled_from(TOOLS[engines, name]), VALUES)
    text = json.dumps(data.draw(objects | objects | VALUES))
    text = text[: data.draw(st.none() | st.none() | st.integers(0, len(text)))]
    length = len(desk.log.records)
    result = desk.tool(name, text)
    assert 0 < len(result.encode()) < 40_000
    assert not unpaired(desk.turn.view.messages)
    assert len(desk.log.records) == length or not result.startswith("Refused")


@pytest.mark.parametrize("text", ["[" * 100_000, '{"query": ' + "9" * 100_000 + "}", "\0"])
def test_hostile_sizes_are_refused_briefly(text):
    result = Desk().tool("search_context", text)
    assert result.startswith("Refused") and len(result) < 400


def test_the_default_tools_and_guidance_are_cheap():
    assert Desk("digest fold acp").lineup.tokens < 600
