"""Corporate networks: a forward proxy and a private certificate authority."""

import asyncio
import contextlib
import ssl
from urllib.parse import urlsplit

import aiohttp
import pytest
import trustme

from tests.support.agent import STATUS_ERRORS
from tests.support.script import Answer, Call


async def pipe(reader, writer):
    with contextlib.suppress(ConnectionError, ssl.SSLError), contextlib.closing(writer):
        while data := await reader.read(65_536):
            writer.write(data)


async def join(reader, writer, port):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))


@pytest.fixture
async def network(upstream, monkeypatch, tmp_path):
    """The mock behind TLS, and the heads of the CONNECT requests that reach it by the proxy."""
    authority, context, tunnels = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def secure(reader, writer):
        await join(reader, writer, urlsplit(upstream.url).port)

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await join(reader, writer, port)

    tls = await asyncio.start_server(secure, "127.0.0.1", 0, ssl=context)
    forward = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    port, forward_port = (server.sockets[0].getsockname()[1] for server in (tls, forward))
    yield f"https://127.0.0.1:{port}/v1", f"http://u:p@127.0.0.1:{forward_port}", tunnels
    tls.close()
    forward.close()


@pytest.mark.parametrize("exempt", [False, True], ids=["proxied", "no-proxy"])
async def test_every_upstream_call_obeys_the_network_variables(
    network, start_proxy, upstream, monkeypatch, tmp_path, exempt
):
    url, forward, tunnels = network
    monkeypatch.setenv("HTTPS_PROXY", forward)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1" if exempt else "elsewhere.example")
    agent = (await start_proxy(upstream=url, engines=["acp"])).agent()
    upstream.queue(Answer(calls=[Call("acp_status")]), "Done.")
    assert (await agent.say("word " * 2000)).text == "Done."
    assert any(request.path.endswith("/models") for request in upstream.received)
    assert bool(tunnels) != exempt
    assert all("Proxy-Authorization" in head and agent.key not in head for head in tunnels)


async def test_an_unknown_authority_is_refused(network, start_proxy, upstream):
    with pytest.raises(STATUS_ERRORS, match="certificate"):
        await (await start_proxy(upstream=network[0])).agent().say("Hello.")
    assert not upstream.received


@pytest.mark.parametrize("answers", [1, 0], ids=["reused", "fresh"])
async def test_a_request_is_sent_again_only_if_an_old_connection_dropped_it(start_proxy, answers):
    reply, heard = b'{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}', []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            for count in range(answers + 1):
                heard.append(await reader.readuntil(b"Hello."))
                if count < answers:
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n")
                    writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(reply), reply))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    proxy = await start_proxy(upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    if answers:
        for _ in range(2):
            assert (await proxy.agent(stream=False).say("Hello.")).text == "Hi"
    else:
        with pytest.raises(STATUS_ERRORS, match="No answer from"):
            await proxy.agent(stream=False).say("Hello.")
    server.close()
    assert len(heard) == (3 if answers else 1)


async def test_a_socks_proxy_is_named_as_the_cause(start_proxy, upstream, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://user:secret@127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "localhost")
    proxy = await start_proxy()
    async with aiohttp.request("POST", f"{proxy.url}/v1/embeddings", json={}) as response:
        message = (await response.json())["error"]["message"]
    assert "socks5:// proxy" in message and "secret" not in message
    assert not upstream.received
