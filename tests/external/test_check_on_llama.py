"""`foldline check` on a real llama.cpp server, whose model is too weak to look up or to fold."""

import pytest

from tests.external.test_llama import serving_llama
from tests.proxy.check.checking import checked

pytestmark = [pytest.mark.external, pytest.mark.timeout(600)]
# The model would ramble for minutes, up to the request's own limit, so a grammar ends each reply.
TERSE = ("--grammar", "root ::= [A-Za-z ,.]{1,40}")
QUICK = ("--flash-attn", "off")  # which is slow on a CPU


async def test_the_report_tells_what_a_weak_model_can_and_cannot_do(tmp_path):
    async with serving_llama(tmp_path, 8192, *TERSE, *QUICK) as url:
        result = await checked(f"{url}/v1", "--report", tmp_path / "report.md", model="local")
    print((tmp_path / "report.md").read_text())
    passed = ["session", "view", "cache_before", "cache_after", "bill"]
    assert result.having("pass") == passed, result.findings
    assert result.having("fail") == ["recall", "fold"]
    assert result.having("unchecked") == ["reasoning"]
    assert result.exit_code == 1
