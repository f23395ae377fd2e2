"""The mock upstream's Gemini API, with the rules of Google's docs and of its error messages."""

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from itertools import groupby

from tests.support.dialect import Dialect, Stream, Unit, dumps, need, pieces, tools_unit
from tests.support.script import Call, Said, count

FIELDS = {
    "model",
    "contents",
    "tools",
    "toolConfig",
    "safetySettings",
    "systemInstruction",
    "generationConfig",
    "cachedContent",
    "labels",
    "serviceTier",
}
DATA = {
    "text",
    "inlineData",
    "fileData",
    "functionCall",
    "functionResponse",
    "executableCode",
    "codeExecutionResult",
}
PART_FIELDS = DATA | {"thought", "thoughtSignature", "mediaResolution", "partMetadata"}
NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
PLACEHOLDER = "skip_thought_signature_validator"
STATUSES = {
    401: "UNAUTHENTICATED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    529: "UNAVAILABLE",
}
MISPLACED_CALL = (
    "Please ensure that function call turn comes immediately after a user turn or after a function"
    " response turn."
)
MISPLACED_RESPONSE = (
    "Please ensure that function response turn comes immediately after a function call turn."
)
MISCOUNTED = (
    "Please ensure that the number of function response parts is equal to the number of function"
    " call parts of the function call turn."
)
UNSIGNED = "Function call is missing a thought_signature in functionCall parts."
BESIDE_CACHE = (
    "CachedContent can not be used with GenerateContent request setting system_instruction, tools"
    " or tool_config."
)


class MockGemini(Dialect):
    def read(self, request):
        if request.counts:
            request.body = _counted(request.body)
        body = _known(request.body, FIELDS)
        need(body.get("model", f"models/{request.model}").endswith(request.model), "Two models.")
        need(body["contents"], "GenerateContentRequest.contents: contents is not specified")
        beside_cache = body.keys() & {"systemInstruction", "tools", "toolConfig"}
        need(not ("cachedContent" in body and beside_cache), BESIDE_CACHE)
        instruction = _parts(body["systemInstruction"]) if "systemInstruction" in body else []
        request.system = "\n".join(part["text"] for part in instruction)
        request.tools = _declared(body)
        turns = _turns(body["contents"])
        request.messages = _said(turns)
        if not request.counts:
            need(turns[-1][0] == "user", "Please ensure that requests end with a user role.")
            _check_signatures(turns, self.rules.signed_calls)
        units = [Unit(instruction, count(request.system)), tools_unit(body.get("tools"))]
        for turn, said in zip(turns, request.messages, strict=True):
            units.append(Unit(_cached_form(turn), said.tokens))
        return units

    def charge(self, request, units):
        super().charge(request, units)
        if request.cached < self.rules.least_cached:
            request.cached = 0

    def counted(self, request):
        return {"totalTokens": request.tokens}

    def overflow(self, request, window):
        message = (
            f"The input token count ({request.tokens}) exceeds the maximum number of tokens allowed"
            f" ({window})."
        )
        need(request.tokens <= window, message, kind="overflow")

    def error(self, error):
        status = STATUSES.get(error.status, "INVALID_ARGUMENT")
        return {"error": {"code": error.status, "message": error.message, "status": status}}

    def refusal(self, request, error):
        return [self.error(error)] if request.as_array else self.error(error)

    def whole(self, request, answer, number):
        parts = []
        if answer.reasoning:
            parts.append({"text": answer.reasoning, "thought": True})
        if answer.text:
            parts.append({"text": answer.text})
        calls = [{"functionCall": self._call(call)} for call in answer.calls]
        if calls:
            calls[0]["thoughtSignature"] = _signature(number)
        elif answer.reasoning:
            parts.append({"text": "", "thoughtSignature": _signature(number)})
        candidate = {
            "content": {"role": "model", "parts": parts + calls or [{"text": ""}]},
            "finishReason": "MAX_TOKENS" if answer.truncated else "STOP",
            "index": 0,
        }
        whole = {"candidates": [candidate]}
        if answer.usage:
            thoughts = count(answer.reasoning)
            whole["usageMetadata"] = {
                "promptTokenCount": request.tokens,
                "cachedContentTokenCount": request.cached,
                "candidatesTokenCount": request.output - thoughts,
                "thoughtsTokenCount": thoughts,
                "totalTokenCount": request.tokens + request.output,
            }
        return whole | {"modelVersion": request.model, "responseId": f"response-{number}"}

    def _call(self, call):
        try:
            arguments = json.loads(call.spelled)
        except ValueError:
            arguments = None
        # The server parses the arguments itself, so they are always an object.
        spelled = {"name": call.name, "args": arguments if isinstance(arguments, dict) else {}}
        return spelled | {"id": call.id} if self.rules.call_ids else spelled

    def stream(self, request, whole):
        candidate = whole["candidates"][0]
        parts = []
        for part in candidate["content"]["parts"]:
            if part.get("text"):
                parts += ({**part, "text": piece} for piece in pieces(part["text"]))
            else:
                parts.append(part)
        # The last text shares its chunk with the reason. A call has a chunk of its own.
        if len(parts) == 1 or "functionCall" in parts[-1]:
            parts.append({"text": ""})
        head = {name: whole[name] for name in ("modelVersion", "responseId")}
        chunks = []
        for part in parts[:-1]:
            content = {"role": "model", "parts": [part]}
            chunks.append({"candidates": [{"content": content, "index": 0}], **head})
        last = {**candidate, "content": {"role": "model", "parts": parts[-1:]}}
        chunks.append({**whole, "candidates": [last]})
        events = [_framed(request, chunk, at) for at, chunk in enumerate(chunks)]
        closing = b"\n]" if request.as_array else b""
        return Stream([], events[:-1], [events[-1] + closing])

    def stream_type(self, request):
        return "application/json" if request.as_array else "text/event-stream"

    def stream_error(self, error, whole, sent):
        return json.dumps(self.error(error), indent=2).encode() + b"\n"


def _framed(request, chunk, at):
    if not request.as_array:
        return b"data: " + dumps(chunk) + b"\r\n\r\n"
    return (b"\n,\r\n" if at else b"[") + json.dumps(chunk, indent=2).encode()


def _camel(name):
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name) if "_" in name else name


def _known(value, names):
    """Names may be in snake_case, but one that the server does not know is refused."""
    spelled = {_camel(name): inner for name, inner in value.items()}
    need(len(spelled) == len(value), "Invalid JSON payload received. A field is set twice.")
    for name in spelled.keys() - names:
        need(False, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
    return spelled


def _repeated(value):
    return [value] if isinstance(value, dict) else value


def _counted(body):
    body = _known(body, {"contents", "generateContentRequest"})
    if "generateContentRequest" not in body:
        return body
    need("model" in body["generateContentRequest"], "generate_content_request.model is required")
    return body["generateContentRequest"]


def _declared(body):
    lists = []
    for tool in _repeated(body.get("tools", [])):
        known = {"functionDeclarations", "googleSearch", "urlContext", "codeExecution"}
        if declarations := _known(tool, known).get("functionDeclarations"):
            lists.append(declarations)
    need(len(lists) <= 1, "Multiple tools are supported only when they are all search tools.")
    names = []
    for declaration in lists[0] if lists else ():
        known = _known(declaration, {"name", "description", "parameters", "parametersJsonSchema"})
        need(NAME.fullmatch(known["name"]), f"Invalid function name: {known['name']!r}")
        need(known["name"] not in names, f"Duplicate function declaration found: {known['name']}")
        names.append(known["name"])
    need(len(names) <= 512, "At most 512 function declarations can be specified.")
    calling = body.get("toolConfig", {}).get("functionCallingConfig", {})
    need(names or not calling, "Function calling config is set without function_declarations.")
    limits = calling.get("mode") in ("ANY", "VALIDATED")
    need(limits or not calling.get("allowedFunctionNames"), "allowed_function_names needs ANY.")
    return names


def _parts(content):
    parts = [_known(part, PART_FIELDS) for part in _repeated(content.get("parts", []))]
    need(parts, "contents.parts must not be empty.")
    for part in parts:
        need(len(part.keys() & DATA) == 1, "required oneof field 'data' must have one field")
    return parts


def _turns(contents):
    """Each turn's role and parts. The model's contents in a row are one turn."""
    turns = []
    for content in _repeated(contents):
        role = _known(content, {"role", "parts"}).get("role", "user")
        need(role in ("user", "model"), "Please use a valid role: user, model.")
        if role == "model" and turns and turns[-1][0] == "model":
            turns[-1][1].extend(_parts(content))
        else:
            turns.append((role, _parts(content)))
    return turns


def _cached_form(turn):
    """The model reads tokens, so it makes no difference how its text was cut into parts."""
    role, parts = turn
    form = [role]
    for is_text, run in groupby(parts, lambda part: "text" in part):
        alike = list(run)
        form += ["".join(part["text"] for part in alike)] if is_text else alike
    return form


def _said(turns):
    messages, waiting = [], []
    for role, parts in turns:
        said = Said("assistant" if role == "model" else "user")
        glue = "" if role == "model" else "\n"
        said.text = glue.join(p["text"] for p in parts if "text" in p and not p.get("thought"))
        said.reasoning = "".join(part["text"] for part in parts if part.get("thought"))
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        attached = [inner for response in responses for inner in response.get("parts", ())]
        said.images = sum("inlineData" in part or "fileData" in part for part in parts + attached)
        need(waiting or not responses, MISPLACED_RESPONSE)
        need(len(responses) == len(waiting), MISCOUNTED)
        for response in responses:
            said.role = "tool"
            call = _answered(response, waiting)
            said.results[call.get("id") or f"{len(said.results)}"] = _output(response["response"])
        waiting = [part["functionCall"] for part in parts if "functionCall" in part]
        need(not waiting or (role == "model" and messages), MISPLACED_CALL)
        for call in waiting:
            said.calls.append(Call(call["name"], call.get("args", {}), call.get("id", "")))
        messages.append(said)
    return messages


def _answered(response, waiting):
    """Take the response's call from those that wait: by id if both have one, or else the next."""
    _known(response, {"id", "name", "response", "parts"})
    need(isinstance(response["response"], dict), "function_response.response must be an object.")
    call = waiting[0]
    if "id" in response and "id" in call:
        call = next((call for call in waiting if call.get("id") == response["id"]), {})
    need(call.get("name") == response["name"], "A function response matches no function call.")
    waiting.remove(call)
    return call


def _output(response):
    values = list(response.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else json.dumps(response)


def _signature(number):
    return urlsafe_b64encode(f"reply {number} signed by the mock".encode()).decode()


def _check_signatures(turns, required):
    """Any signature must be the server's own. Calls need one since the user last spoke."""
    for role, parts in reversed(turns):
        if role == "user" and not any("functionResponse" in part for part in parts):
            required = False
        calls = [part for part in parts if "functionCall" in part]
        need(not (required and calls) or "thoughtSignature" in calls[0], UNSIGNED)
        for part in parts:
            signature = part.get("thoughtSignature", PLACEHOLDER)
            sound = signature == PLACEHOLDER or b" signed " in urlsafe_b64decode(signature)
            need(sound, "Corrupted thought signature.", kind="signature")
