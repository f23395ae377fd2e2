"""HTTP details, bad input and access rules, on the way in and out."""

import asyncio
import gzip
import json
import logging
import socket
import sys
from pathlib import Path

import aiohttp
import openai
import pytest
from yarl import URL

from tests.support.agent import STATUS_ERRORS
from tests.support.script import Answer, Call, Raw

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HELLO = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello."}]}).encode()
CHAT = "/v1/chat/completions"


async def post(proxy, data=HELLO, path=CHAT, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with aiohttp.request("POST", proxy.url + path, data=data, headers=headers) as response:
        return response, await response.read()


@pytest.mark.parametrize(("name", "encode"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_a_compressed_request_goes_on_plain_and_says_so(start_proxy, upstream, name, encode):
    response, _ = await post(await start_proxy(), encode(HELLO), Content_Encoding=name)
    sent = upstream.requests[-1]
    assert (response.status, sent.raw) == (200, HELLO)
    assert "Content-Encoding" not in sent.headers


async def test_a_compressed_reply_arrives_readable(start_proxy, upstream):
    reply = b'{"choices":[{"message":{"role":"assistant","content":"Hi"},"finish_reason":"stop"}]}'
    upstream.queue(Raw(gzip.compress(reply), "application/json", 200, {"Content-Encoding": "gzip"}))
    assert (await post(await start_proxy()))[1] == reply


async def test_each_request_carries_its_own_details_and_nobody_elses(start_proxy, upstream):
    proxy = await start_proxy(upstream=upstream.url)
    reply = Raw(b"{}", "application/json", 200, {"Set-Cookie": "a=b", "X-Request-Id": "r1"})
    upstream.queue(reply)
    path = "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    response, body = await post(proxy, path=path, api_key="azure", X_Foldline_Role="judge")
    await post(proxy, path=path, Connection="X-Hop", X_Hop="1")
    first, second = upstream.requests
    assert (f"{first.path}?{first.query}", first.headers["api-key"]) == (path, "azure")
    assert (body, response.headers["X-Request-Id"]) == (b"{}", "r1")
    assert not {"api-key", "cookie", "x-hop"} & {name.lower() for name in second.headers}


async def test_other_paths_pass_through(start_proxy, upstream):
    client = (await start_proxy()).agent().client
    assert [model.id async for model in client.models.list()] == ["mock-model"]
    with pytest.raises(openai.NotFoundError, match="No /v1/embeddings here"):
        await client.embeddings.create(model="e", input="text")
    assert json.loads(upstream.received[-1].raw)["input"] == "text"


async def test_a_body_that_is_not_understood_is_forwarded_with_the_reason(start_proxy, upstream):
    proxy, data = await start_proxy(), b'{"model": "m",  "messages": [{"role": "narrator"}]}'
    await post(proxy, data)
    upstream.violations.clear()
    assert upstream.requests[-1].raw == data
    assert proxy.server.health.bypasses == {"a message has no known role": 1}


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"data": b'{"messages": [}'}, 400, "not JSON: invalid character (byte 14)"),
        ({"data": b" " * 2_000_000}, 413, "over 1 MB"),
        ({"data": gzip.compress(b" " * 50_000_000), "Content_Encoding": "gzip"}, 413, "over 1 MB"),
        ({"Content_Encoding": "gzip"}, 400, "Content-Encoding"),
        ({"X_Foldline_Engines": "digest,magic"}, 400, "digest, fold, acp, continuity, or none"),
        ({"X_Foldline_Window": "-5"}, 400, "X-Foldline-Window: '-5'"),
        ({"X_Session_Id": "x" * 300}, 400, "X-Session-Id"),
        ({"Host": "rebound.example"}, 403, "Host"),
        ({"Origin": "https://page.example"}, 403, "Origin"),
        ({"Origin": "null"}, 403, "Origin"),
        ({"Upgrade": "websocket", "Connection": "Upgrade", "data": b""}, 426, "WebSocket"),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else None,
)
@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
async def test_bad_input_names_its_cause(start_proxy, upstream, options, status, cause, path):
    response, body = await post(await start_proxy(limits={"body_mb": 1}), path=path, **options)
    error = json.loads(body)
    assert (response.status, error.get("type")) == (status, None if path == CHAT else "error")
    assert cause in error["error"]["message"]
    assert not upstream.received


async def test_a_dead_upstream_is_a_502_that_names_it(start_proxy, protocol):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(STATUS_ERRORS, match=origin) as error:
            await (await start_proxy(upstream=origin)).agent(protocol).say("Hello.")
    assert error.value.status_code == 502


async def test_a_client_that_hangs_up_closes_the_upstream_call(start_proxy, upstream, protocol):
    agent = (await start_proxy()).agent(protocol)
    upstream.queue(Answer("A long answer.", stall=asyncio.Event()))
    asking = asyncio.create_task(agent.say("Hello."))
    while not upstream.requests:
        await asyncio.sleep(0.01)
    asking.cancel()
    await upstream.requests[0].abandoned.wait()
    assert (await agent.send()).text


async def test_odd_text_is_forwarded_compressed_and_retrieved(start_proxy, upstream):
    odd = "<|endoftext|> \0 \u2028 🧵 half \ud83d compress ACP </digest> ODD_MARKER"
    proxy = await start_proxy(window=20_000, engines=["digest"])
    agent = proxy.agent()
    await agent.work(2)
    agent.history[2]["content"] = [{"type": "text", "text": odd}]
    agent.history[3]["content"] = None
    agent.history += [{"role": "user", "content": "pad " * 6000}, agent.history[-1]] * 5
    agent.add_user("Find it.")
    upstream.queue(Answer(calls=[Call("decompress", {"blockId": "m00007"})]))
    response, _ = await post(proxy, json.dumps(agent.body()).encode(), X_Session_Id="odd")
    upstream.queue(Answer(calls=[Call("decompress", {"blockId": "m00003"})]))
    agent.add_user("Again.")
    response, _ = await post(proxy, json.dumps(agent.body()).encode(), X_Session_Id="odd")
    assert response.status == 200
    assert odd.replace("\ud83d", "?") in upstream.requests[-1].results[0]
    assert not proxy.server.health.faults


async def test_with_no_engine_the_request_is_only_logged(start_proxy, upstream):
    proxy = await start_proxy(window=20_000)
    agent = proxy.agent()
    await agent.work(24)
    agent.headers["X-Foldline-Engines"] = "None"
    await agent.say("Go on.")
    assert upstream.requests[-1].history[1:] == agent.history[:-1]
    await proxy.flush()
    (report,) = await proxy.server.store.reports(agent.heard.headers["X-Foldline-Session"], 1)
    assert (report.bypass, report.baseline) == ("no engine is on", report.cost)


async def test_no_credential_reaches_the_log_or_the_database(start_proxy, tmp_path, caplog):
    caplog.set_level(logging.INFO, "foldline")
    proxy = await start_proxy(window=20_000, db=str(tmp_path / "store" / "log.db"))
    await proxy.agent(key="sk-SECRET").work(24)
    await post(proxy, path=f"{CHAT}?key=SECRET", api_key="SECRET")
    await post(proxy, path="/v1/other?key=SECRET")
    await proxy.flush()
    files = [path.read_bytes() for path in Path(tmp_path / "store").iterdir()]
    lines = [record.getMessage() for record in caplog.records if record.name == "foldline"]
    assert len([line for line in lines if " turn " in line]) == 26
    assert not any("SECRET" in line for line in lines)
    assert not any(b"SECRET" in data for data in files)
    assert "SECRET" not in await proxy.get("/metrics") + json.dumps(await proxy.get("/status"))


@pytest.mark.parametrize(
    "start",
    [
        b"POST /v1/messages HTTP/1.1\r\nAuthorization: Bearer sk-hush\r",
        b"POST /v1/messages HTTP/1.1\r\nAuthorization Bearer sk-hush",
        b"POST /v1/messages HTTP/1.1\r\nX-Api-Key: sk-hush" + b"h" * 70_000,
        b"POST /v1/messages?key=sk-hush\xff HTTP/1.1",
    ],
    ids=["carriage return", "no colon", "too long", "in the query"],
)
async def test_a_request_that_is_not_valid_http_is_not_quoted_in_the_log(
    start_proxy, caplog, start
):
    url = URL((await start_proxy()).url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(start + b"\r\nHost: localhost\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert "not valid HTTP" in caplog.text
    assert "sk-hush" not in caplog.text


@pytest.mark.parametrize(
    "sent",
    [
        Raw(b'error: {"code":400,"message":"No slot is free."}\n\n'),
        Raw(b"event: error\ndata: No slot is free.\n\n"),
        Raw(b'{"object":"error","message":"No slot is free."}'),
        Raw(b'{"status":"queued"}', "application/json", 202),
    ],
    ids=["as a field", "as plain words", "without framing", "accepted for later"],
)
async def test_an_answer_in_no_known_form_arrives_as_it_came(start_proxy, upstream, protocol, sent):
    upstream.queue(sent)
    agent = (await start_proxy(engines=["acp"])).agent(protocol)
    agent.add_user("Hello.")
    body = agent.body() | ({} if protocol == "gemini" else {"stream": True})
    headers = {"anthropic-version": "2023-06-01"} if protocol == "messages" else {}
    url = agent.url + agent.path()
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        assert response.status == sent.status
        assert (await response.read()).strip() == sent.body.strip()


async def test_an_overflow_in_no_known_form_is_mended(start_proxy, upstream):
    full = Raw(b'error: {"message":"the request exceeds the available context size"}\n\n')
    upstream.script = lambda request: full if request.tokens > 9000 else None
    await (await start_proxy(engines=["digest"])).agent().work(12)
    assert upstream.requests[-1].tokens < 9000
