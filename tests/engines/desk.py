"""A conversation in memory, with the real engines and no server."""

import json
from dataclasses import replace

from foldline.engines.core.branch import Branch
from foldline.engines.core.log import Log
from foldline.engines.core.matching import match
from foldline.engines.core.message import Part
from foldline.engines.core.refs import Ref
from foldline.engines.core.steps import Answer, Ask, Compute, Fetch, Find, Hit
from foldline.engines.core.turn import Terms, Turn
from foldline.engines.core.view import Viewer
from foldline.engines.suite import EngineOptions, Suite
from foldline.proxy.wire.chat.wire import Chat
from tests.support.agent import file_text

WIRE = Chat()
SUMMARY = "The files were read, and nothing in them needed to be changed."
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Desk:
    """The user's opening request is m00001; each `read` adds a call and its result."""

    def __init__(self, engines="acp", window=200_000, **options):
        self.log, self.branch, self.viewer, self.memo = Log(), Branch(), Viewer(WIRE), {}
        self.lineup = Suite(EngineOptions(**options)).lineup(frozenset(engines.split()))
        self.terms = Terms(window=window, window_known=True, engines=self.lineup.names)
        self.terms.features = self.lineup.features
        self.now, self.asks, self.answers = 0.0, [], []
        self.add("user", "Fix the bug.")

    def add(self, role, content, **fields):
        raw = json.dumps({"role": role, "content": content, **fields}).encode()
        self.resend([*self.branch.messages, WIRE.describe(raw)], len(self.branch))

    def resend(self, messages, same=0):
        self.branch = match(self.log, list(messages), self.now, self.branch, same)
        self.turn = Turn(
            self.log, self.branch, self.viewer, self.terms, self.now, "s1", memo=self.memo
        )

    def call(self, name, *results, **arguments):
        ids = [f"c{len(self.log.entries)}_{at}" for at in range(len(results))]
        function = {"name": name, "arguments": json.dumps(arguments)}
        self.add("assistant", None, tool_calls=[{"id": id, "function": function} for id in ids])
        for id, result in zip(ids, results, strict=True):
            self.add("tool", result, tool_call_id=id)

    def read(self, files=1, size=4000, name="read"):
        for _ in range(files):
            number = len(self.log.entries) + 2
            self.call(name, file_text(number, size), path=f"f{number}.py")

    def say(self, text="Go on."):
        self.add("assistant", f"Done, as of message {len(self.log.entries)}.")
        self.add("user", text)

    def run(self, steps):
        answer = None
        while True:
            try:
                answer = self._perform(steps.send(answer))
            except StopIteration as stop:
                return stop.value

    def _perform(self, request):
        match request:
            case Ask():
                self.asks.append(request)
                return self.answers.pop(0) if self.answers else Answer(SUMMARY)
            case Compute():
                return request.work()
            case Fetch():
                return {key: self.log.unsaved[key] for key in request.contents}
            case Find():
                texts = {
                    Ref("m", number): self.log.unsaved[entry.version.content].text
                    for number, entry in self.log.entries.items()
                } | {Ref("b", number): block.text for number, block in self.log.blocks.items()}
                hits = (Hit("s1", ref, text.find(request.query), 0) for ref, text in texts.items())
                return [h for h in hits if h.offset >= 0 and request.accept(h)][: request.limit]
        return None

    def before(self, **flags):
        """Runs the engines on a new request, and returns the notice that they added, if any."""
        self.turn, length = replace(self.turn, scratch={}, **flags), len(self.log.records)
        for engine in self.lineup.engines:
            self.run(engine.before(self.turn))
        notices = [r for r in self.log.records[length:] if type(r).__name__ == "Notice"]
        return "".join(notice.text for notice in notices)

    def tool(self, tool, given=None, /, **arguments):
        text = given if isinstance(given, str) else json.dumps(given or arguments)
        return self.run(self.lineup.tools[tool].run(self.turn, Part("call", text, "id", tool)))

    def compress(self, *ends, summary=SUMMARY):
        self.turn.scratch.clear()
        refs = [end if isinstance(end, str) else f"m{end}" for end in ends]
        pairs = zip(refs[::2], refs[1::2], strict=True)
        content = [{"startId": start, "endId": end, "summary": summary} for start, end in pairs]
        return self.tool("compress", content=content)

    @property
    def text(self):
        return "\n".join(message.text for message in self.turn.view.messages)

    @property
    def covers(self):
        """The first and last ref numbers, on a branch that has never forked, with the block."""
        return [(cover.start + 1, cover.stop, cover.block) for cover in self.turn.view.covers]
