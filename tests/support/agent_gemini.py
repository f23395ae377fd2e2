"""The Gemini side of the scripted agent. It keeps its history as the Gemini CLI does."""

import copy
from types import SimpleNamespace

from multidict import CIMultiDict


class Refused(Exception):
    """The SDK's `APIError`, with the attributes that the other SDKs' errors have."""

    def __init__(self, error):
        super().__init__(str(error))
        self.status_code = error.code
        self.message = error.message
        self.body = error.details
        self.response = SimpleNamespace(headers=getattr(error.response, "headers", {}))


class Client:
    """One SDK client for any URL and key."""

    def __init__(self):
        # The import takes a second or two, which tests of other protocols need not wait for.
        from google import genai

        self._errors = genai.errors
        self.sdk = genai.Client(api_key="unused", http_options={"base_url": "http://127.0.0.1:1"})

    def with_options(self, url, key):
        other = copy.copy(self)
        other.url = url
        other.key = key
        return other

    async def close(self):
        await self.sdk.aio.aclose()
        self.sdk.close()

    async def generate(self, stream, model, extra_body, extra_headers):
        """The reply's chunks as JSON values, and its headers."""
        http = {
            "base_url": self.url,
            "headers": {"x-goog-api-key": self.key, **extra_headers},
            "extra_body": extra_body,
        }
        config = {"http_options": http, "automatic_function_calling": {"disable": True}}
        request = {"model": model, "contents": "replaced", "config": config}
        models = self.sdk.aio.models
        try:
            if stream:
                chunks = [chunk async for chunk in await models.generate_content_stream(**request)]
            else:
                chunks = [await models.generate_content(**request)]
        except self._errors.APIError as error:
            raise Refused(error) from error
        given = chunks[0].sdk_http_response.headers if chunks else {}
        return [_plain(chunk) for chunk in chunks], CIMultiDict(given)


def _plain(chunk):
    return chunk.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude={"sdk_http_response"}
    )


def user(content):
    return {"role": "user", "parts": [{"text": content}] if isinstance(content, str) else content}


def result(call, text):
    response = {"name": call.name, "response": {"output": text}}
    return {"functionResponse": response | {"id": call.id} if call.id else response}


def body(history, system, tools, schema):
    request = {"contents": history}
    if system:
        request["systemInstruction"] = user(system)
    if tools:
        declarations = [{**tool, "parametersJsonSchema": schema} for tool in tools]
        request["tools"] = [{"functionDeclarations": declarations}]
    return request


def joined_parts(chunks):
    """The reply's parts, with the pieces of each text put together."""
    parts = []
    for chunk in chunks:
        for part in chunk["candidates"][0]["content"]["parts"]:
            unsigned_text = "text" in part and "thoughtSignature" not in part
            if unsigned_text and parts and parts[-1].keys() == part.keys():
                parts[-1]["text"] += part["text"]
            elif part != {"text": ""}:
                parts.append(dict(part))
    return parts or [{"text": ""}]
