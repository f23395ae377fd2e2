"""`foldline check` on a real llama.cpp server, whose model is too weak to look up or to fold."""

import pytest

from tests.external.test_llama import serving_llama
from tests.proxy.check.checking import checked

pytestmark = pytest.mark.external
# The model would ramble to the limit of every reply, which is thousands of tokens.
TERSE = ("--grammar", 'root ::= "noted"')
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
