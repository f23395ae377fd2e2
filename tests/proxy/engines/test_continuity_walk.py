"""Any mix of every engine's changes, forks and restarts leaves a valid view and every original.

The mock upstream judges each view: pairs, roles and size.
"""

import asyncio
import re
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from foldline.engines.core.log import Log
from tests.engines.fold.session import diligent
from tests.proxy.engines.test_continuity import wait
from tests.support.agent import Clients, file_text
from tests.support.running import RunningProxy
from tests.support.script import PROTOCOLS, Answer, Call
from tests.support.upstream import Upstream

WINDOW = 24_000
SIZE = 6000
PROSE = "The files were read, and nothing in them needed to be changed."
PICK = st.integers(0, 1000)
MADE = set()


class Walk(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()
        self.run, self.refs, self.files, self.turns = self.runner.run, [], 0, 0

    @initialize(protocol=st.sampled_from(PROTOCOLS))
    def start(self, protocol):
        async def start():
            clients, folder = Clients(), self.stack.enter_context(TemporaryDirectory())
            self.stack.push_async_callback(clients.close)
            self.upstream = await self.stack.enter_async_context(Upstream(WINDOW, alternate=True))
            self.upstream.script = lambda r: diligent(r.role, r.last.text) if r.role else None
            self.proxy = await RunningProxy(
                clients, port=0, upstream=f"{self.upstream.url}/v1", db=f"{folder}/log.db",
                window=WINDOW, engines=["digest", "fold", "acp", "continuity"],
                fold={"trigger_tokens": WINDOW // 2},
            ).start()  # fmt: skip
            self.stack.push_async_callback(self.proxy.stop)
            self.agent = self.proxy.agent(protocol, headers={"X-Session-Id": "walk"})

        self.run(start())
        self.read, self.stops = [], []  # this branch's files; where it can be forked
        self.checkpoint(False)
        self.work(6)

    def teardown(self):
        try:
            for pick in range(len(getattr(self, "read", ())))[::8]:
                self.recover(pick)
            if hasattr(self, "agent"):
                self.run(self.proxy.flush())
                (session,) = self.run(self.proxy.get("/status"))["sessions"]
                log = Log(self.run(self.proxy.server.store.records(session["id"])))
                MADE.update(plan.reason for plan in log.plans)
                MADE.update(block.kind for block in log.blocks.values())
        finally:
            self.run(self.stack.aclose())
            self.runner.close()

    def use(self, engines, name, mixed=False, /, **arguments):
        """The request in which the model sees the call's effect."""
        self.turns += 1
        self.agent.headers["X-Foldline-Engines"] = engines
        self.upstream.queue(Answer(calls=[Call(name, arguments), *[Call("edit")] * mixed]))
        self.run(self.agent.say(f"Request {self.turns}."))
        if mixed:
            self.run(self.agent.answer("Edited."))
        del self.agent.headers["X-Foldline-Engines"]
        assert f"Request {self.turns}." in self.upstream.requests[-1].text
        return self.upstream.requests[-1]

    @rule(count=st.integers(1, 7))
    def work(self, count):
        self.agent.files = self.files
        self.run(self.agent.work(count, SIZE, f"Read from file {self.files + 1} on."))
        self.read += range(self.files + 1, self.files + count + 1)
        self.files += count
        self.stops.append((len(self.agent.history), len(self.read)))

    @rule(mixed=st.booleans())
    def checkpoint(self, mixed):
        request = self.use("continuity", "context_checkpoint", mixed, name="here")
        self.refs.append(request.results[0].split()[-1])
        self.work(2)

    @rule()
    def pause(self):
        """Once the provider's cache has expired, the digest lands any fold."""
        self.work(6)
        wait(self.proxy, 7200)
        self.work(1)

    @rule(pick=PICK, mixed=st.booleans())
    def go_back(self, pick, mixed):
        self.roll_over(mixed, self.refs[pick % len(self.refs)])

    @rule(mixed=st.booleans())
    def roll_over(self, mixed, ref=None):
        request = self.use(
            "continuity", "context_rollover", mixed, handoff=PROSE, checkpointRef=ref
        )
        assert ref or "secret_" not in request.text

    @rule(summary=st.sampled_from(["", PROSE]), mixed=st.booleans())
    def compact(self, summary, mixed):
        self.use("continuity", "context_compact", mixed, summary=summary)

    @rule(pick=PICK, mixed=st.booleans())
    def compress(self, pick, mixed):
        status = self.use("acp", "acp_status").results[0]
        ends = re.findall(r"\b(?:m\d{5}|b\d+)\b", status)
        start, end = ends[pick % len(ends)], ends[pick // 10 % len(ends)]
        self.use("acp", "compress", mixed, startId=start, endId=end, summary=PROSE)

    @rule(pick=PICK)
    def fork(self, pick):
        del self.stops[pick % len(self.stops) + 1 :]
        length, files = self.stops[-1]
        del self.agent.history[length:], self.read[files:]
        self.work(1)

    @rule()
    def restart(self):
        self.run(self.proxy.restart())

    @rule(pick=PICK)
    def recover(self, pick):
        number = self.read[pick % len(self.read)]
        engines = "continuity,digest"
        found = self.use(engines, "context_search", query=f"f{number}_77").results[0]
        ref = re.search(r"^- (m\d+) tool read", found, re.MULTILINE)[1]
        page = self.use(engines, "context_read", contextRef=ref, offset=0).results[0]
        text = page.partition("\n")[2].rsplit("\n", 2)[0]
        assert text and file_text(number, SIZE).startswith(text)
        assert text == file_text(number, SIZE) or "More follows" in page

    @precondition(lambda self: hasattr(self, "agent"))
    @invariant()
    def the_view_is_valid_and_its_own(self):
        assert not self.upstream.violations and not self.upstream.rejections("overflow")
        assert not self.run(self.proxy.get("/status"))["faults"]
        seen = re.findall(r"src/file_(\d+)\.py", self.upstream.requests[-1].text)
        assert set(map(int, seen)) <= set(self.read)


def test_any_mix_of_changes_leaves_a_valid_view_and_every_original():
    run_state_machine_as_test(Walk, settings=settings(max_examples=10, stateful_step_count=20))
    assert {"return", "rollover", "compaction", "summary", "checkpoint", "digest"} <= MADE
