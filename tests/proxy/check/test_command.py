"""What `foldline check` does with the user's money and key."""

import re

import pytest

from foldline.proxy.check.target import target_of
from foldline.proxy.config import ConfigError
from tests.proxy.check.checking import capable, check, checked
from tests.support.script import Answer, HttpError, bill
from tests.support.upstream import Upstream

KEY = "sk-Zq81hTr0/PLm2+vv7Kd93JxW"
PRICED = "models: {mock-model: {input: 10, cache_read: 1, output: 60}}"


@pytest.fixture
def priced(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(PRICED)
    return path


@pytest.mark.parametrize("typed", ["\n", ""])
async def test_it_states_its_cost_and_calls_no_model_without_a_yes(upstream, priced, typed):
    result = await check(upstream.url, "--config", priced, "--max-cost", 0.25, typed=typed)
    assert "costs at most $0.25" in result.stderr
    assert (result.exit_code, upstream.requests) == (3, [])


async def test_a_yes_starts_it_and_the_users_store_is_left_alone(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDLINE_DB", str(tmp_path / "mine.db"))
    monkeypatch.setenv("FOLDLINE_ENGINES", "none")
    upstream.script = capable
    result = await check(upstream.url, typed="y\n")
    assert "price is unknown. The check uses at most 150,000 input" in result.stderr
    assert result.stdout.endswith("8 passed, 0 failed, 0 not checked.\n")
    assert not list(tmp_path.iterdir())


async def test_max_cost_needs_a_price(upstream):
    result = await check(upstream.url, "--yes", "--max-cost", 1)
    assert "--max-cost cannot be kept" in result.stderr
    assert (result.exit_code, upstream.requests) == (1, [])


@pytest.mark.parametrize("limit", [0.01, 0.5])
async def test_it_stops_at_max_cost(upstream, priced, limit):
    upstream.script = capable
    result = await checked(upstream.url, "--config", priced, "--max-cost", limit)
    spent = bill(upstream.received) * 10 / 1e6
    assert result.outcome["dollars"] == pytest.approx(spent)
    assert spent <= limit
    assert (result.exit_code, result.having("fail")) == (3, [])
    enough = re.search(r"Raise --max-cost. At (\S+),", result.words("session"))[1]
    assert (await checked(upstream.url, "--config", priced, "--max-cost", enough)).exit_code == 0


async def test_a_model_that_writes_all_it_may_is_stopped_without_a_price(upstream):
    upstream.script = lambda request: Answer("word " * 3200)
    result = await checked(upstream.url)
    assert "Try a model that writes less" in result.words("session")
    assert sum(request.output for request in upstream.received) <= 24_000


async def test_the_key_goes_to_the_upstream_and_into_no_output(
    upstream, protocol, tmp_path, monkeypatch, caplog
):
    def echoing(request):
        keys = f"{KEY}, sk-Zq***JxW, ...3JxW or {KEY[:14]}..."
        echo = f"Bad key {keys} at /v1?{request.query} (hush-hush)"
        return HttpError(401, echo) if len(upstream.requests) > 1 else capable(request)

    monkeypatch.setenv("MY_KEY", f"{KEY}\r\n")
    upstream.rules.key = KEY
    upstream.script = echoing
    report = tmp_path / "report.md"
    words = ["--protocol", protocol, "--key-env", "MY_KEY", "--yes", "--report", report]
    result = await check(f"{upstream.url}/v1?token=hush-hush", *words)
    assert result.exit_code == 1
    assert "token=hush-hush" in upstream.requests[0].query
    for text in (result.output, report.read_text(), caplog.text):
        for piece in ("sk-Zq", "JxW", "PLm2", "hush", "token="):
            assert piece not in text
    assert "Bad key" in report.read_text()
    assert "the key in MY_KEY" in report.read_text()


async def test_no_vendors_key_goes_to_another_host(upstream, protocol, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
    upstream.rules.key = KEY
    result = await checked(upstream.url, "--protocol", protocol, model="gpt-5")
    assert "--key-env" in result.words("session")
    assert not result.having("pass")
    assert not any(KEY in str(request.headers) for request in upstream.received)


async def test_a_redirect_is_not_followed(upstream):
    async with Upstream() as other:
        upstream.queue(HttpError(307, headers={"Location": f"{other.url}/v1/chat/completions"}))
        result = await checked(upstream.url)
    assert "Give the final one" in result.words("session")
    assert not other.received


async def test_a_report_that_cannot_be_written_shows_before_any_call(upstream, tmp_path):
    result = await check(upstream.url, "--yes", "--report", tmp_path / "missing" / "report.md")
    assert (result.exit_code, upstream.requests) == (1, [])


async def test_a_small_window_gets_a_short_script(upstream):
    upstream.window = 8192
    upstream.lists_window = True
    upstream.script = capable
    result = await checked(upstream.url)
    assert result.exit_code == 0, result.findings
    assert max(request.tokens for request in upstream.requests) < 4096


@pytest.mark.parametrize(
    ("url", "protocol", "variable"),
    [
        ("https://api.openai.com/v1", "responses", "OPENAI_API_KEY"),
        ("https://api.anthropic.com", "messages", "ANTHROPIC_API_KEY"),
        ("https://api.deepseek.com/anthropic", "messages", "DEEPSEEK_API_KEY"),
        ("https://generativelanguage.googleapis.com", "gemini", "GEMINI_API_KEY"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "chat", "GEMINI_API_KEY"),
        ("http://api.openai.com/v1", "responses", ""),
        ("https://api.openai.com:8443/v1", "responses", ""),
        ("https://api.openai.com.example.org/v1", "chat", ""),
    ],
)
def test_only_a_vendors_own_origin_chooses_its_key(url, protocol, variable, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "DEEPSEEK", "GEMINI"):
        monkeypatch.setenv(f"{vendor}_API_KEY", f"key of {vendor}_API_KEY")
    target = target_of(url, "model", None, None)
    assert (target.protocol, target.key.removeprefix("key of ")) == (protocol, variable)


def test_a_key_given_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(ConfigError, match="not the key") as refusal:
        target_of("https://example.org", "model", None, KEY)
    assert KEY not in str(refusal.value)
