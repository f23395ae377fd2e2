"""A conversation in memory, with a model that plays the roles."""

import json
import re
from types import SimpleNamespace

from foldline.engines.core.branch import Branch
from foldline.engines.core.checkpoints import Wish, want, writer_of
from foldline.engines.core.features import Feature
from foldline.engines.core.log import Log
from foldline.engines.core.matching import log_reply, match
from foldline.engines.core.scan import scanned
from foldline.engines.core.steps import Answer, Compute
from foldline.engines.core.turn import Terms, Turn
from foldline.engines.core.view import Viewer
from foldline.engines.fold.deeds import Deeds
from foldline.engines.fold.engine import Fold, FoldOptions
from foldline.engines.fold.grounder import Grounder
from foldline.engines.fold.state import fold_status, request_fold
from foldline.proxy.wire.chat.wire import Chat

WIRE = Chat()


def tracked(*steps, subject="cause", kind="information_product", **more):
    candidate = {"candidate_id": "C1", "provisional_type": kind, "subject": subject}
    request = {"candidate_id": "C1", "evidence_steps": steps}
    return {"candidate_updates": [candidate], "compile_requests": [request], **more}


def compiled(*claims, subject="cause", kind="information_product", context=None, **more):
    edit = {"candidate_id": "C1", "carrier_type": kind, "subject": subject, "summary": "Found."}
    numbered = [{"claim_id": f"K{n}", **claim} for n, claim in enumerate(claims, 1)]
    return {"carrier_edits": [edit | {"claims": numbered} | more], "execution_context": context}


def claim(proposition, *steps, **more):
    return {"proposition": proposition, "source_steps": steps, **more}


def diligent(role, instruction):
    """A valid reply to any role call: one new finding for each fold."""
    steps = [int(step) for step in re.findall(r"^\[step (\d+)\]", instruction, re.MULTILINE)][-1:]
    if role == "summary":
        return "Files were read, and nothing was changed."
    subject = f"finding {steps}"
    if role == "tracker":
        return json.dumps(tracked(*steps, subject=subject))
    context = {"immediate_continuation": ["Read on."]}
    return json.dumps(compiled(claim("It was read.", *steps), subject=subject, context=context))


class Session:
    def __init__(self, engines=("digest", "fold"), window=200_000, **options):
        self.log, self.branch, self.memo, self.viewer = Log(), Branch(), {}, Viewer(WIRE)
        features = dict.fromkeys([Feature.RECORD] if "digest" in engines else [])
        features[Feature.CHECKPOINTS] = None
        self.terms = Terms(window=window, features=features)
        self.turns_left, self.now, self.asks = 0, 0.0, []
        scheduler = SimpleNamespace(turns_left=lambda _: self.turns_left)
        self.engine = Fold(scheduler, FoldOptions(**{"keep_tokens": 0} | options))
        self.add("user", "Fix the bug.")

    @property
    def turn(self):
        return Turn(self.log, self.branch, self.viewer, self.terms, self.now, memo=self.memo)

    @property
    def status(self):
        return fold_status(self.turn)

    @property
    def checkpoint(self):
        return next(b for b in self.log.eligible(self.branch) if b.kind == "checkpoint")

    @property
    def grounder(self):
        return Grounder(self.log, self.branch, scanned(self.turn, Deeds))

    def add(self, role, content, **fields):
        """Returns the message's step."""
        message = WIRE.describe(json.dumps({"role": role, "content": content, **fields}).encode())
        if role == "assistant" and self.branch:
            log_reply(self.log, self.branch.tip, [message], 0.0)
        history = [*self.branch.messages, message]
        self.branch = match(self.log, history, 0.0, self.branch, len(self.branch))
        return self.branch.tip.number

    def call(self, name, result, **arguments):
        """Returns the result's step."""
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{len(self.branch)}", "type": "function", "function": function}
        self.add("assistant", None, tool_calls=[call])
        return self.add("tool", result, tool_call_id=call["id"])

    def read(self, files=1, size=8000):
        for _ in range(files):
            step = self.call("read", "x " * (size // 2), path=f"src/f{len(self.log.entries)}.py")
        return step

    def resend(self, messages):
        self.branch = match(self.log, list(messages), 0.0)

    def run(self, steps, *replies, model=diligent, cost=0.0):
        """Answer role calls with `replies` and then with `model`. Returns the calls."""
        replies, asks, answer = list(replies), [], None
        while True:
            try:
                ask = steps.send(answer)
            except StopIteration:
                self.asks += asks
                return asks
            if isinstance(ask, Compute):
                answer = ask.work()
                continue
            asks.append(ask)
            answer = replies.pop(0) if replies else model(ask.role, ask.instruction)
            if not isinstance(answer, Answer):
                answer = Answer(
                    answer if isinstance(answer, str) else json.dumps(answer), cost=cost
                )

    def after(self, *replies, **how):
        return self.run(self.engine.after(self.turn), *replies, **how)

    def fold(self, *replies, **how):
        """Ask for a fold of everything so far. Returns its attempt."""
        self.read(2)
        request_fold(self.turn)
        self.after(*replies, **how)
        return self.status.attempts[-1]

    def want(self, stop=None, tokens=3000):
        """Stand in for a record that is about to outgrow its budget."""
        want(self.turn, Wish(stop or self.branch.unit_start(len(self.branch) - 1), tokens))

    def recheck(self):
        """What a rewrite would now say of the newest checkpoint."""
        self.run(self.engine.before(self.turn))
        return writer_of(self.turn).recheck(self.turn, self.checkpoint)

    def rewrite(self):
        """Stand in for the digest: cover all but the newest unit, with the newest checkpoint."""
        turn = self.turn
        folded = [b for b in self.log.eligible(self.branch) if b.kind == "checkpoint"][:1]
        stop = self.branch.unit_start(len(self.branch) - 1)
        text, children = "".join(b.text for b in folded) or "Earlier.", [b.number for b in folded]
        turn.rewrite(
            "test", [turn.cover(turn.add_block("digest", text, 1, stop, children=children))]
        )
