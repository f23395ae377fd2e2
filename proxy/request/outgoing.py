"""The one place where an outgoing body is checked and written."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from enum import IntEnum

from foldline.engines.core.message import Message
from foldline.engines.core.turn import Turn
from foldline.engines.core.view import View, Viewer, unpaired
from foldline.proxy.request.hidden import stored_rounds
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.upstream.lessons import Learned
from foldline.proxy.wire.body import Body, Splicer
from foldline.proxy.wire.protocol import Additions

NO_ADDITIONS = Additions()
UNASKED_TOKENS = 1500  # below this, a request is not altered merely to learn its usage


class Form(IntEnum):
    """How much of the proxy's work a request carries, in the order in which they are tried."""

    VIEW = 0
    PLAIN_VIEW = 1  # without notices and earlier hidden rounds
    OWN = 2  # the client's own request
    BARE_VIEW = 3  # a plain view without the proxy's tools, for a history that does not fit

    @property
    def has_tools(self) -> bool:
        return self in (Form.VIEW, Form.PLAIN_VIEW)


DESCRIPTIONS = {
    Form.VIEW: "the usual view",
    Form.PLAIN_VIEW: "a view without notices and hidden rounds",
    Form.OWN: "the client's own request",
    Form.BARE_VIEW: "a view without foldline's tools",
}


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One round, as it goes upstream."""

    body: bytes
    messages: Sequence[Message]
    positions: Sequence[int]  # on the branch, of the messages but for this request's own rounds
    additions: Additions
    estimate: int  # of the whole prompt
    is_own: bool  # it is the client's request, byte for byte
    altered: bool  # the model reads something other than what the client sent
    fault: str = ""


def view_in(form: Form, turn: Turn, body: Body, learned: Learned) -> View:
    if form is Form.VIEW:
        return turn.view
    if form is Form.OWN and not learned.value("refuses the client's reasoning"):
        messages = turn.branch.messages
        positions = list(range(len(messages)))
        return View(messages=messages[:], positions=positions, tokens=turn.branch.tokens())
    # The same log, as if it held no notices and no hidden rounds.
    log = copy(turn.log)
    log.exchanges = {}
    log.asides = {}
    if form.has_tools:
        # This request's own rounds stay, or the model would call the same tools again.
        log.asides[turn.branch.tip.number] = list(stored_rounds(turn))
    plan = None if form is Form.OWN else log.plan(turn.branch)
    return Viewer(body.wire).view(log, turn.branch, plan)


def additions_for(
    form: Form,
    turn: Turn,
    inbound: Inbound,
    learned: Learned,
    *,
    offering: bool,
    altered: bool,
    is_long: bool,
    last_round: bool,
    inline: bool,
    marks: bool,
) -> Additions:
    """`is_long` says that the conversation may soon be rewritten."""
    lineup = inbound.lineup
    may_ask_usage = form is Form.VIEW and not learned.value("refuses to report usage")
    window_is_unsure = not turn.terms.window_known and turn.tokens > UNASKED_TOKENS
    needs_usage = altered or (not turn.side and (is_long or window_is_unsure))
    may_unbind = not learned.value("refuses to unbind reasoning")
    needs_unbinding = altered and bool(learned.value("binds reasoning to its prompt"))
    return Additions(
        tools=lineup.offers if offering else (),
        guidance=lineup.guidance if offering else "",
        last_round=last_round and form.has_tools,
        usage=inbound.body.envelope.lacks_usage and may_ask_usage and needs_usage,
        loose_signatures=may_unbind and needs_unbinding,
        inline=inline and offering and form is Form.VIEW,
        marks=marks and form is Form.VIEW and not learned.value("refuses cache marks"),
        bridges=altered and bool(learned.value("refuses a user message after a tool's")),
    )


def untouched(turn: Turn, body: Body) -> Outgoing:
    """The client's own request, with its history written out if the server does not hold it."""
    if body.forwardable:
        data = bytes(body.spelling)
    else:
        data = Splicer(body.wire).splice(body.envelope, NO_ADDITIONS, body.history)
    return Outgoing(
        body=data,
        messages=body.history,
        positions=range(len(body.history)),
        additions=NO_ADDITIONS,
        estimate=history_estimate(turn),
        is_own=body.forwardable,
        altered=False,
    )


def write(turn: Turn, body: Body, view: View, additions: Additions, splicer: Splicer) -> Outgoing:
    if additions == NO_ADDITIONS and not view.altered and not turn.rounds:
        return untouched(turn, body)
    messages = [*view.messages, *turn.rounds]
    positions: Sequence[int] = view.positions
    tokens = view.tokens
    fault = ""
    if view.altered and unpaired(messages) and not unpaired(body.history):
        messages = [*body.history, *turn.rounds]
        positions = range(len(body.history))
        tokens = turn.branch.tokens()
        fault = "the view would have split a call from its result"
    tokens += sum(message.tokens for message in turn.rounds)
    return Outgoing(
        body=splicer.splice(body.envelope, additions, messages),
        messages=messages,
        positions=positions,
        additions=additions,
        estimate=turn.head_tokens + tokens,
        is_own=False,
        altered=view.altered or bool(additions.tools or additions.guidance),
        fault=fault,
    )


def history_estimate(turn: Turn) -> int:
    """The client's own request, in the same units as `Message.tokens`."""
    return turn.terms.system_tokens + turn.terms.tool_tokens + turn.branch.tokens()
