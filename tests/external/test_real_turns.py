"""What the list and a turn's page show of real agents."""

import json

import pytest

from tests.external.offline import offline
from tests.external.real_agents import Claude, Codex, GeminiCli, OpenCode, Pi
from tests.external.test_agents import Model, by_name

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

NAMES = {
    Claude: "Claude Code",
    Codex: "Codex",
    OpenCode: "OpenCode",
    Pi: "pi",
    GeminiCli: "Gemini CLI",
}


@pytest.mark.parametrize("kind", NAMES, ids=by_name)
@offline
async def test_a_session_has_its_prompt_agent_folder_and_exact_request(kind, upstream, tmp_path):
    model = Model(kind, upstream, tmp_path)
    upstream.queue(*model.reads([1]))
    await model.finishes("Read the listing.")
    assert "dashboard, while this runs: http://127.0.0.1:" in model.said

    [row] = await model.sessions()
    described = (row["prompt"].strip('"'), row["agent"], row["folder"])  # OpenCode adds quotes
    assert described == ("Read the listing.", NAMES[kind], str(model.agent.work))
    shown = json.loads((await model.agent.foldline("show", row["id"], "--turn", "2", "--json")).out)
    assert (shown["request"].encode(), shown["unseen"]) == (model.own[1].raw, [])
