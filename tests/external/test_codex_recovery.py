"""What the real Codex survives without a proxy, it survives behind foldline."""

import pytest

from tests.external.offline import offline
from tests.external.real_agents import Codex
from tests.external.test_agents import Model
from tests.support.script import Answer, Call, HttpError

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

WINDOW = 40_000
LIMIT = HttpError(429, "Please try again in 20ms.", "rate_limit_exceeded", in_stream=True)


@offline
async def test_a_rate_limit_inside_a_stream_is_retried_by_codex(upstream, tmp_path):
    model = Model(Codex, upstream, tmp_path)
    upstream.queue(LIMIT, *model.reads([1]), LIMIT)
    await model.finishes("Read the listing.")
    assert len(model.own) == 4


@offline
async def test_output_that_comes_after_its_call_is_hidden_reaches_the_model(upstream, tmp_path):
    model = Model(Codex, upstream, tmp_path)
    script = (
        '// @exec: {"yield_time_ms": 100}\n'
        'const cmd = "while [ ! -e go ]; do sleep 0.05; done";\n'
        "await tools.exec_command({cmd, login: false, yield_time_ms: 30000});\n"
        'notify("built in " + 6 * 7 + " seconds");'
    )
    build = Answer("Building.", [Call("exec", script, "call_build", custom=True)])
    upstream.queue(build, *model.reads(range(14)), model.says("touch go; sleep 1"))
    upstream.queue(model.says("true"))
    await model.finishes("Build it, and read the listing meanwhile.", window=WINDOW)
    late = [said for said in model.own[-1].messages if "built in 42 seconds" in said.everything]
    assert [said.role for said in late] == ["user"]
    assert not any(request.rejected for request in upstream.requests)
