"""Images that have left the view, retrieved through the real server."""

import re

import pytest

from foldline.engines.core.turn import Picture
from foldline.proxy.http.routes import WIRES
from foldline.proxy.wire.pictures import shown_again
from foldline.proxy.wire.values import dumps, loads
from tests.support.script import Answer, Call, HttpError


def screen(protocol, *datas):
    def image(data):
        url = f"data:image/png;base64,{data}"
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "messages": {"type": "image", "source": source},
            "responses": {"type": "input_image", "image_url": url},
            "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
        }[protocol]

    if protocol == "gemini":
        return [{"text": "Look."}, *map(image, datas)]
    kind = "input_text" if protocol == "responses" else "text"
    return [{"type": kind, "text": "Look."}, *map(image, datas)]


@pytest.fixture
async def agent(start_proxy, upstream, protocol):
    """Its first message, with two images, has been digested."""
    proxy = await start_proxy(engines=["digest"], window=20_000)
    agent = proxy.agent(protocol)
    await agent.say(screen(protocol, "FIRST000", "SECOND00"))
    await agent.work(14, size=8000)
    assert "[image m00001.3]" in upstream.requests[-1].text
    assert images(upstream) == []
    yield agent
    assert not (await proxy.get("/status"))["faults"]


def images(upstream):
    return re.findall("FIRST000|SECOND00", dumps(upstream.requests[-1].body).decode())


def retrieval(ref, *others):
    return Answer(calls=[Call("decompress", {"blockId": ref}), *others])


@pytest.mark.parametrize(
    ("ref", "shown"),
    [("m00001", ["FIRST000", "SECOND00"]), ("m00001.3", ["SECOND00"]), ("m00001.1", [])],
)
async def test_retrieved_images_are_shown_for_one_request(agent, upstream, ref, shown):
    upstream.queue(retrieval(ref), Answer("It is a login page."))
    assert (await agent.say("What was on that screen?")).text == "It is a login page."
    assert images(upstream) == shown
    await agent.say("Thanks.")
    assert images(upstream) == []


@pytest.mark.parametrize("status", [400, 404, 500])
async def test_images_that_the_upstream_refuses_are_withdrawn(agent, upstream, status):
    refusal = HttpError(status, "This model does not take images.")
    upstream.queue(retrieval("m00001"), refusal, Answer("I cannot see it."))
    assert (await agent.say("What was on that screen?")).text == "I cannot see it."
    assert images(upstream) == []


async def test_no_image_comes_between_a_reply_and_the_results_of_the_agent(agent, upstream):
    upstream.queue(retrieval("m00001", Call("read", {"path": "a.py"})))
    await agent.say("What was on that screen?")
    await agent.answer("text")
    assert "do not guess" in upstream.requests[-1].results[0]
    assert images(upstream) == []


@pytest.mark.parametrize(
    ("protocol", "result", "shown"),
    [
        (
            "responses",
            {
                "type": "computer_call_output",
                "call_id": "c",
                "output": {"type": "computer_screenshot", "image_url": "u"},
            },
            {"type": "input_image", "image_url": "u", "detail": "auto"},
        ),
        (
            "messages",
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c",
                        "content": [{"type": "image", "source": {}, "cache_control": {"a": 1}}],
                    }
                ],
            },
            {"type": "image", "source": {}},
        ),
    ],
)
def test_an_image_of_a_result_is_spelled_as_a_user_may_send_it(protocol, result, shown):
    original = WIRES[protocol].describe(dumps(result))
    message = shown_again(WIRES[protocol], [Picture("m00003.2", original, original.parts[1])])
    assert loads(message.raw)["content"][1:] == [shown]
