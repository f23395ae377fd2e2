"""Every finding passes on a sound upstream, and fails on one with a planted defect."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from foldline.proxy.request.meter import Meter
from tests.proxy.check.checking import FACT, capable, checked, is_asked_for_fact, is_rewritten
from tests.support.script import Answer, Call, HttpError, Raw


@pytest.fixture
def run(upstream, protocol):
    async def run(script, *words, **options):
        upstream.script = script
        return await checked(upstream.url, "--protocol", protocol, *words, **options)

    return run


def only(*protocols):
    return pytest.mark.parametrize("protocol", protocols)


async def test_a_sound_upstream_passes(run, upstream):
    upstream.rules.deepseek = True
    result = await run(capable)
    assert len(result.having("pass")) == 8, result.findings
    assert result.exit_code == 0
    answered = [request for request in upstream.received if request.answer]
    assert f"{sum(request.tokens for request in answered):,} input" in result.words("bill")
    assert len(result.outcome["calls"]) == len(upstream.requests) + len(upstream.role_calls)
    assert min(request.tokens for request in answered) > 4096  # or some providers cache nothing
    for request in answered:  # the stated cost relies on it
        assert b"max_" in request.raw or b"maxOutputTokens" in request.raw


@only("chat")
@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (HttpError(404, "No such model"), "spelling of --model"),
        (Raw(b"<html>Welcome</html>", content_type="text/html"), "Check --protocol, and that"),
        (HttpError(400, "This model's maximum context length is 4096 tokens."), "as --window"),
    ],
)
async def test_a_session_that_cannot_start_names_what_to_change(run, answer, advice):
    result = await run(lambda request: answer)
    assert result.having("fail") == ["session"]
    assert advice in result.words("session")


async def test_the_fall_back_does_not_hide_a_refused_view(run):
    def refusing(request):
        return HttpError(400, "No records here") if is_rewritten(request) else capable(request)

    result = await run(refusing)
    assert result.having("fail") == ["view"]
    assert result.having("unchecked") == ["reasoning", "cache_after", "recall", "fold"]
    assert "No records here" in result.words("view")
    assert result.exit_code == 1


@only("chat")
async def test_a_refused_hidden_round_fails_the_view(run):
    def refusing(request):
        if is_asked_for_fact(request) and request.results:
            return HttpError(400, "Unknown call")
        return capable(request)

    result = await run(refusing)
    assert "view" in result.having("fail")
    assert "Unknown call" in result.words("view")
    assert "recall" in result.having("unchecked")


@only("messages")
async def test_a_refusal_that_foldline_puts_right_is_still_told(run, upstream):
    upstream.rules.block_binding = False
    upstream.rules.inline_tools = False
    result = await run(capable, model="claude-opus-5")
    assert result.exit_code == 0, result.findings
    assert "tool_definition" in result.words("view")
    assert "Invalid `signature`" in result.words("view")
    assert "left out" in result.words("reasoning")


async def test_a_missed_cache_a_guess_a_bad_fold_and_a_wrong_count_each_fail(run, upstream):
    def defective(request):
        upstream.expire_cache()
        if request.role or is_asked_for_fact(request):
            return Answer("Whiskers", usage=100)
        return capable(request)

    result = await run(defective)
    assert result.having("fail") == ["cache_before", "cache_after", "recall", "fold", "bill"]
    assert 'answered "Whiskers"' in result.words("recall")
    assert "roles.model" in result.words("fold")
    assert "reported 100 tokens" in result.words("bill")
    assert all(result.findings[name]["advice"] for name in result.having("fail"))


@only("chat", "messages")
async def test_what_cannot_be_seen_does_not_pass(run):
    result = await run(lambda request: replace(capable(request), reasoning="", usage=False))
    assert result.having("fail") == ["bill"]
    assert result.having("unchecked") == ["reasoning", "cache_before", "cache_after"]


@only("chat", "messages", "responses")
async def test_a_model_without_reasoning_leaves_that_unchecked(run):
    def plain(request):
        if request.body.keys() & {"reasoning_effort", "reasoning", "thinking"}:
            return HttpError(400, "This model does not reason")
        return replace(capable(request), reasoning="")

    result = await run(plain)
    assert (result.having("fail"), result.having("unchecked")) == ([], ["reasoning"])
    assert "does not reason" in result.words("reasoning")
    assert result.exit_code == 3


@only("chat")
async def test_a_cache_that_only_the_rewrite_breaks_fails_only_after(run, upstream):
    def forgetful(request):
        if is_rewritten(request):
            upstream.expire_cache()
        return capable(request)

    assert (await run(forgetful)).having("fail") == ["cache_after"]


async def test_a_model_that_calls_no_tool_still_gets_its_view_checked(run):
    result = await run(None)
    assert result.having("fail") == ["recall", "fold"]
    assert "view" in result.having("pass")
    assert "calls tools" in result.words("recall")


async def test_a_model_that_remarks_on_the_fact_must_still_look_it_up(run, upstream):
    def chatty(request):
        fact = FACT.search(request.results[0]) if request.results else None
        if fact and not (request.role or is_asked_for_fact(request)):
            return Answer(f"Done. Note {fact[1].title()}.", reasoning=f"Oddly, the {fact[0]}")
        return capable(request)

    upstream.rules.deepseek = True
    result = await run(chatty)
    assert result.exit_code == 0, result.findings


@only("chat")
async def test_a_server_that_leaves_the_tools_out_is_not_said_to_miscount(run):
    def without_tools(request):
        return Answer("done", usage=len(request.system + request.text) // 4)

    result = await run(without_tools, "--window", 8192)
    assert "bill" in result.having("pass"), result.words("bill")
    assert "calls tools" in result.words("recall")


@only("chat")
@pytest.mark.parametrize(("query", "said"), [("zebra", "did not find"), ("cat", "missed it")])
async def test_a_lookup_alone_does_not_pass(run, query, said):
    def careless(request):
        if not is_asked_for_fact(request):
            return capable(request)
        return (
            "Tom" if request.results else Answer(calls=[Call("search_context", {"query": query})])
        )

    result = await run(careless)
    assert result.having("fail") == ["recall"]
    assert said in result.words("recall")


@only("chat")
@pytest.mark.parametrize("field", ["cached_tokens", "cost"])
async def test_a_mistake_in_foldlines_bill_fails(run, monkeypatch, field):
    report = Meter.report
    monkeypatch.setattr(Meter, "report", lambda *given: changed(report(*given), **{field: 0}))
    assert (await run(capable)).having("fail") == ["bill"]


@only("chat")
async def test_a_stated_cost_must_agree_with_the_prices_on_record(run, upstream, monkeypatch):
    whole = upstream.whole

    def with_cost(*given):
        reply = whole(*given)
        reply["usage"]["cost"] = 0.002
        return reply

    monkeypatch.setattr(upstream, "whole", with_cost)
    result = await run(capable, model="gpt-4o-mini")
    assert result.having("fail") == ["bill"]
    assert "charged $0.0200" in result.words("bill")
    assert result.outcome["dollars"] == pytest.approx(0.02)


@only("chat")
async def test_an_outage_is_tried_again_and_is_no_refusal(run, monkeypatch):
    monkeypatch.setenv("FOLDLINE_LIMITS__RETRY_SECONDS", "0")
    outages = [HttpError(503)]

    def flaky(request):
        if request.role:
            return HttpError(429, "Slow down")
        return outages.pop() if outages and is_rewritten(request) else capable(request)

    result = await run(flaky)
    assert (result.having("fail"), result.having("unchecked")) == ([], ["fold"])
    assert "Slow down" in result.words("fold")
