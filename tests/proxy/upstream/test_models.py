"""A model's prices are those of the call: of its time, its service and its route."""

import json
from datetime import datetime

import pytest
from aiohttp import web

from foldline.proxy.config import Settings
from foldline.proxy.upstream.models import Models
from tests.support.script import Raw


def at(time):
    return datetime.fromisoformat(f"{time}Z").timestamp()


def prices_at(name, *times):
    """What one running proxy takes a million plain tokens to cost, as its clock moves on."""
    now = 0
    models = Models(Settings(), lambda: now)
    prices = []
    for time in times:
        now = at(time)
        prices.append(models.get("", name, {}).prices.dollars_per_million)
    return prices


def test_prices_follow_the_time_of_day_and_the_date():
    day = ["2027-01-04T05:59", "2027-01-04T06:00", "2027-01-04T10:00"]
    assert prices_at("deepseek-flash", *day) == [0.15, 0.3, 0.15]
    assert prices_at("gemini-2.5-pro", "2026-11-30T23:59", "2026-12-01T00:00") == [1.25, 0.75]


@pytest.mark.parametrize("name", ["deepseek/deepseek-chat:free", "deepseek-r1:8b"])
def test_a_free_route_or_a_local_build_is_not_priced_as_the_vendors(name):
    model = Models(Settings(), lambda: 0).get("", name, {})
    assert (model.prices.dollars_per_million, model.window) == (None, None)


@pytest.mark.parametrize(
    ("model", "usage", "beside", "dollars"),
    [
        (
            "claude-sonnet-4-5",
            {"input_tokens": 40_000, "cache_read_input_tokens": 2000},
            {},
            0.1281,
        ),
        ("claude-opus-5", {"input_tokens": 40_000, "speed": "standard"}, {}, 0.2125),
        ("claude-opus-5", {"input_tokens": 40_000, "speed": "fast"}, {}, 0.425),
        ("gpt-5", {"input_tokens": 40_000}, {"service_tier": "default"}, 0.055),
        ("gpt-5", {"input_tokens": 40_000}, {"service_tier": "flex"}, 0.0275),
        ("gpt-5", {"input_tokens": 40_000}, {"service_tier": "priority"}, 0.11),
    ],
)
async def test_the_status_has_the_bill_for_what_the_upstream_reports(
    start_proxy, upstream, model, usage, beside, dollars
):
    reply = {"content": [], "output": [], "usage": usage | {"output_tokens": 500}, **beside}
    upstream.queue(Raw(json.dumps(reply).encode(), "application/json"))
    proxy = await start_proxy()
    protocol = "responses" if model == "gpt-5" else "messages"
    await proxy.agent(protocol, model=model, stream=False).say("Hello.")
    await proxy.settled()
    totals = (await proxy.get("/status"))["totals"]
    assert totals["cost_dollars"] == totals["baseline_dollars"] == pytest.approx(dollars)


async def test_a_model_beyond_the_lists_first_page_is_asked_for_by_name(
    start_proxy, upstream, monkeypatch
):
    replies = {
        "/v1/models": {"models": [{"name": "models/other"}], "nextPageToken": "2"},
        "/v1/models/mock-model": {"name": "models/mock-model", "inputTokenLimit": 70_000},
    }
    monkeypatch.setattr(
        upstream, "_other", lambda asked: web.json_response(replies.get(asked.path))
    )
    proxy = await start_proxy(upstream=upstream.url)
    heard = await proxy.agent("gemini").work(1, size=8000)
    await proxy.settled()
    await proxy.flush()
    reports = await proxy.server.store.reports(heard.headers["X-Foldline-Session"], 10)
    assert reports[-1].window == 70_000
