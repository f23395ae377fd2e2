"""Answering the model's calls to our tools, and storing the rounds that the client never sees."""

import re
from collections.abc import Sequence
from itertools import filterfalse

from foldline.engines.core.message import Message, Part
from foldline.engines.core.records import Exchange, PartialExchange
from foldline.proxy.request.agent_request import AgentRequest
from foldline.proxy.wire.pictures import is_shown_again, shown_again

REF = re.compile(r"m\d{5,}")
NO_REFS = "The log cannot be written just now, so this is unavailable. Carry on without it."


async def run_tools(
    conversation: AgentRequest, said: Sequence[Message], calls: Sequence[Part]
) -> None:
    """Answer a round that called only our tools."""
    turn = conversation.turn

    async def change() -> None:
        if conversation.overtaken:
            return  # the model must see what the other try did first
        length, plan = len(turn.log.records), turn.view.plan_number
        turn.rounds += [*said, *await _answer(conversation, calls)]
        if len(turn.log.records) > length:
            turn.log.add(PartialExchange(turn.branch.tip.number, plan, _stored(turn.rounds)))
            turn.rounds = []
        elif turn.pictures:
            turn.rounds.append(shown_again(conversation.inbound.body.wire, turn.pictures))

    await conversation.commit(change)


async def keep_exchange(
    conversation: AgentRequest,
    received: list[Message],
    said: Sequence[Message],
    calls: Sequence[Part],
) -> None:
    """Store what the upstream saw of a reply, to be put back when the client returns it."""
    turn = conversation.turn

    async def change() -> None:
        turn.mixed = bool(calls)
        results = await _answer(conversation, calls) if calls else []
        raws = _stored([*turn.rounds, *said, *results])
        entries = conversation.log_reply(received)
        turn.log.add(Exchange(entries[0].number, entries[-1].number, raws))

    if received:
        await conversation.commit(change)


def withdraw_pictures(conversation: AgentRequest) -> bool:
    """False if the request's rounds show none."""
    turn, count = conversation.turn, len(conversation.turn.rounds)
    turn.rounds = list(filterfalse(is_shown_again, turn.rounds))
    return len(turn.rounds) < count


def _stored(messages: Sequence[Message]) -> tuple[bytes, ...]:
    """Images are shown for one request. If a later one were refused for them, none could pass."""
    return tuple(message.raw for message in messages if not is_shown_again(message))


async def _answer(conversation: AgentRequest, calls: Sequence[Part]) -> list[Message]:
    turn, session, inbound = conversation.turn, conversation.session, conversation.inbound
    if turn.durable:  # so that a search sees all of the log, and the refs that tools give last
        await session.save(turn.now)
    texts, turn.pictures = [], []
    for call in calls:
        text = await conversation.attempt(call.name, inbound.lineup.tools[call.name].run, call)
        texts.append(text or f"{call.name} failed and changed nothing. Carry on without it.")
    if not turn.durable:
        unstored = session.unstored
        texts = [text if unstored.isdisjoint(REF.findall(text)) else NO_REFS for text in texts]
    results = inbound.body.wire.results(list(zip(calls, texts, strict=True)))
    return [message.owned() for message in results]
