"""An agent that leaves its history to the server.

    agent = holding_agent(proxy.agent, "thread", stream=False)      # any of WAYS
    await agent.work(20)

The agent is an `Agent` in all else. It uses ids for as long as its `history` only grows.
"""

import copy
from dataclasses import dataclass, field

from tests.support.agent import STATUS_ERRORS, Agent

WAYS = {"previous_response_id": "responses", "item_reference": "responses", "thread": "messages"}


def holding_agent(make_agent, way, **options):
    """`make_agent` may keep the agent that it makes, as a proxy does for its restarts."""
    agent = make_agent(WAYS[way], **options)
    agent.__class__ = HoldingAgent
    agent.way = way
    agent.replies = []
    return agent


@dataclass
class Reply:
    id: str
    history: list  # up to its end
    head: tuple  # the system prompt and tools
    items: list


@dataclass
class HoldingAgent(Agent):
    way: str = ""
    replies: list = field(default_factory=list)

    def fork(self, keep=None, **changes):
        own = {name: copy.deepcopy(getattr(self, name)) for name in ("headers", "extra")}
        own |= {"history": copy.deepcopy(self.history[:keep]), "replies": self.replies[:]}
        return HoldingAgent(**vars(self) | own | changes)

    def body(self):
        body = super().body()
        last = self._continued()
        if self.way == "thread":
            if last is None:
                return body | {"thread": {"type": "create"}}
            body = {name: value for name, value in body.items() if name not in ("system", "tools")}
            thread = {"type": "continue", "previous_message_id": last.id}
            return body | {"messages": body["messages"][len(last.history) :], "thread": thread}
        del body["store"]
        if self.way == "item_reference":
            return body | {"input": list(map(self._referred, self.history))}
        if last is None:
            return body
        return body | {"input": self.history[len(last.history) :], "previous_response_id": last.id}

    async def send(self, headers=None):
        try:
            heard = await super().send(headers)
        except STATUS_ERRORS as error:
            if "thread_" not in str(error) or not self.replies:
                raise
            self.replies = []  # as clients do, it starts another thread
            heard = await super().send(headers)
        head = (self.system, self.tools)
        self.replies.append(Reply(heard.id, self.history[:], head, heard.messages))
        return heard

    def _continued(self):
        for reply in reversed(self.replies):
            keeps_head = self.way != "thread" or reply.head == (self.system, self.tools)
            if keeps_head and self.history[:-1][: len(reply.history)] == reply.history:
                return reply
        return None

    def _referred(self, item):
        if any(item in reply.items for reply in self.replies):
            return {"type": "item_reference", "id": item["id"]}
        return item
