"""Reading a refusal: what to suppose of the upstream, and so what to try next.

- The known causes have remedies of their own.
- For any other cause, an altered request is sent once more, since a refusal costs nothing and may
  be chance. Then it is tried in ever plainer forms, down to the client's own.
- If no form is accepted, the client hears what the upstream said of its own request.
- A supposition that does not get the request accepted is forgotten.
"""

from collections.abc import Sequence
from enum import Enum, auto

from foldline.engines.core.turn import Gauge, Turn
from foldline.proxy.config import MIN_WINDOW
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.meter import Sent
from foldline.proxy.request.outgoing import DESCRIPTIONS, Form, Outgoing, history_estimate
from foldline.proxy.request.terms import room_for
from foldline.proxy.upstream.lessons import Learned, Scope
from foldline.proxy.wire.diagnosis import Diagnosis
from foldline.proxy.wire.protocol import Additions, Failure

MAX_REMEDIES = 6
MAX_RETRIES = 2
LONGEST_PAUSE = 60  # seconds; a client that is asked to wait longer had better know
UNSTATED_SHARE = 0.7  # of a refused prompt, when the error names no limit
FURTHER_SHARE = 0.5  # once such a guess is refused too, so that a few tries reach any window
UNDERCOUNT_MARGIN = 0.95
# These say nothing against the body: a bad key, no credit, a slow upload, a rate limit.
NOT_ABOUT_THE_BODY = (401, 402, 408, 429)


class Remedy(Enum):
    NONE = auto()  # beyond what has just been supposed
    REDUCE = auto()
    SHED_BYTES = auto()
    WITHDRAW_TEXT = auto()
    DROP_REASONING = auto()


class Refusals:
    """What the upstream has refused of one round, so that nothing hopeless is sent."""

    def __init__(
        self, turn: Turn, inbound: Inbound, is_follow_up: bool, first_pause: float
    ) -> None:
        self.plan = turn.view.plan  # in force before any remedy
        self.shrinking_helped = False  # a refusal for size has given way to one of another kind
        self._model = inbound.model
        self._is_repeated = turn.repeated
        self._is_follow_up = is_follow_up
        self._first_pause = first_pause
        self._retries = 0
        self._bodies: list[bytes] = []
        self._too_many_tokens: int | None = None
        self._too_many_bytes: int | None = None
        self._of_own_request: Failure | None = None
        self._newest: Failure | None = None

    def may_remedy(self, diagnosis: Diagnosis, form: Form) -> bool:
        """The last resort is never lost for reasoning that an earlier view has bound."""
        is_needed = form is Form.OWN and diagnosis.kind == "signature"
        return is_needed or len(self._bodies) <= MAX_REMEDIES

    def pause_before_retry(
        self, failure: Failure, diagnosis: Diagnosis, sent: Outgoing, asked: float
    ) -> float | None:
        """Seconds until the same body is sent again; None if it is not to be.

        A client retries its own request. It cannot retry a hidden round without losing the others.
        """
        is_passing = failure.status == 429 or failure.status >= 500
        if is_passing and self._is_follow_up:
            if self._retries == MAX_RETRIES or asked > LONGEST_PAUSE:
                return None
            self._retries += 1
            return max(asked, self._first_pause * 2.0 ** (self._retries - 1))
        is_unexplained = diagnosis.kind == "other" and self._may_be_about_body(failure)
        if is_unexplained and not sent.is_own and not self._retries:
            self._retries += 1
            return 0
        return None

    def add(self, failure: Failure, diagnosis: Diagnosis, sent: Outgoing, form: Form) -> bool:
        """False if the failure says nothing against the body."""
        if diagnosis.kind == "other" and not self._may_be_about_body(failure):
            return False
        self._bodies.append(sent.body)
        self._newest = failure
        if sent.is_own or form is Form.OWN:
            self._of_own_request = failure
        self.shrinking_helped = False
        if diagnosis.kind == "overflow":
            self._too_many_tokens = min(sent.estimate, self._too_many_tokens or sent.estimate)
        elif diagnosis.kind == "bytes":
            self._too_many_bytes = min(len(sent.body), self._too_many_bytes or len(sent.body))
        else:
            self.shrinking_helped = bool(self._too_many_tokens or self._too_many_bytes)
        return True

    def for_client(self, failure: Failure) -> Failure:
        """A client can act on an overflow, but not on an objection to text that it never wrote."""
        own = self._of_own_request
        # The response's headers are those of the newest failure, so the two must be of one form.
        if own and failure is self._newest and own.inside_200 == failure.inside_200:
            return own
        return failure

    def may_pass(self, outgoing: Outgoing, form: Form) -> bool:
        """A refusal for size may be about one message of ours, so it rules out only views."""
        if outgoing.body in self._bodies:
            return False
        if form is Form.OWN:
            return True
        if self._too_many_tokens and outgoing.estimate >= self._too_many_tokens:
            return False
        return not (self._too_many_bytes and len(outgoing.body) >= self._too_many_bytes)

    def forms_after(self, form: Form, turn: Turn) -> list[Form]:
        """The plainer forms, in the order in which to try them.

        Even a history that seems too long is tried in the end. A refusal costs nothing, and a
        client that hears of an overflow can compact.
        """
        forms = [Form.PLAIN_VIEW] if form is Form.VIEW else []
        if _history_may_fit(turn):
            return [*forms, Form.OWN, Form.BARE_VIEW]
        return [*forms, Form.BARE_VIEW, Form.OWN]

    def _may_be_about_body(self, failure: Failure) -> bool:
        """Local servers answer 500 when a chat template objects.

        Elsewhere that is taken for an outage, as is an error without a code inside a 200, until
        the client's retry meets it too.
        """
        if failure.status == 500:
            return self._model.is_local or self._is_repeated
        if failure.status == 502 and failure.inside_200:
            return self._is_repeated
        return 400 <= failure.status < 500 and failure.status not in NOT_ABOUT_THE_BODY


def first_form(turn: Turn, inbound: Inbound, learned: Learned) -> Form:
    """A model that cannot look anything up gets the whole history, if that fits."""
    if not inbound.may_alter:
        return Form.OWN
    form = Form.OWN if inbound.is_blind else Form(learned.value("needs a plainer view"))
    if form is Form.OWN and not _history_may_fit(turn):
        return Form.BARE_VIEW
    return form


def suppose_form(form: Form, failure: Failure, learned: Learned) -> None:
    if form is Form.OWN:
        learned.withdraw_all()  # its success would say nothing of them
    evidence = f"It refused a view with status {failure.status}, so it got {DESCRIPTIONS[form]}."
    learned.suppose("needs a plainer view", "session", evidence, form)


def _history_may_fit(turn: Turn) -> bool:
    terms = turn.terms
    return not terms.window_known or terms.gauge.tokens(history_estimate(turn)) <= terms.window


def choose_remedy(
    diagnosis: Diagnosis, form: Form, sent: Outgoing, inbound: Inbound, learned: Learned
) -> Remedy:
    match diagnosis.kind:
        case "overflow":
            no_prompt_fits = 0 < diagnosis.window <= diagnosis.output
            return Remedy.NONE if no_prompt_fits else Remedy.REDUCE
        case "bytes":
            return Remedy.SHED_BYTES
        case "filter":
            return Remedy.WITHDRAW_TEXT
        case "usage" if sent.additions.usage:
            evidence = "It refused a request for usage in a stream, and took one without."
            learned.suppose("refuses to report usage", "credential", evidence)
        case "binding" if sent.additions.loose_signatures:
            evidence = "It refused the option to drop unbound reasoning."
            learned.suppose("refuses to unbind reasoning", "credential", evidence)
            return Remedy.DROP_REASONING  # the option was only sent because reasoning is bound
        case "signature" if form is Form.OWN:
            evidence = "It refused reasoning that it had signed for a view, and took none instead."
            learned.suppose("refuses the client's reasoning", "session", evidence)
            return Remedy.DROP_REASONING
        case "signature" if _may_unbind(sent, inbound, learned):
            evidence = "It refused signed reasoning after a rewrite."
            learned.suppose("binds reasoning to its prompt", "credential", evidence)
        case "signature":
            return Remedy.DROP_REASONING
        case "order" if sent.altered:
            evidence = "It refused a user message after a tool's, and took a bridge between them."
            learned.suppose("refuses a user message after a tool's", "credential", evidence)
        # Servers and gateways that do not know these two refuse them in any words.
        case _ if sent.additions.inline:
            evidence = "It refused tools inside the conversation, and took them in the head."
            learned.suppose("refuses tools inside the conversation", "session", evidence)
        case _ if sent.additions.marks:
            evidence = "It refused a request with cache marks, and took one without."
            learned.suppose("refuses cache marks", "session", evidence)
    return Remedy.NONE


def narrower_window(
    gauge: Gauge,
    diagnosis: Diagnosis,
    sent: Sequence[Sent],
    accepted: int,
    inbound: Inbound,
    learned: Learned,
) -> tuple[int, Gauge]:
    """After an overflow, suppose a window and a gauge by which the last prompt does not fit."""
    estimate = sent[-1].outgoing.estimate
    if diagnosis.prompt:
        gauge = Gauge(estimate, diagnosis.prompt)
    refused = gauge.tokens(estimate)
    _suppose_window(diagnosis, refused, accepted, inbound, learned)
    window = room_for(inbound, learned).tokens
    if refused <= window:
        # The upstream counts more than we estimate, and has not said how much.
        gauge = Gauge(estimate, int(window / UNDERCOUNT_MARGIN ** len(sent)))
    return window, gauge


def _suppose_window(
    diagnosis: Diagnosis, refused: int, accepted: int, inbound: Inbound, learned: Learned
) -> None:
    """`refused` is the size of this prompt, and `accepted` that of the branch's previous one."""
    if not diagnosis.window:
        share = FURTHER_SHARE if learned.supposed("likely window") else UNSTATED_SHARE
        likely = max(int(refused * share), MIN_WINDOW)
        if likely < accepted < refused:
            likely = accepted
        evidence = f"It refused about {refused:,} tokens, named no limit, and took fewer."
        learned.suppose("likely window", "session", evidence, likely)
        return
    # A limit binds the credential's other sessions only if all else that we know agrees with it.
    was_over = refused + diagnosis.output > diagnosis.window
    never_passed = inbound.model.largest_prompt <= diagnosis.window
    scope: Scope = "credential" if was_over and never_passed else "session"
    evidence = f"It refused about {refused:,} tokens, named this limit, and took fewer."
    learned.suppose("window", scope, evidence, max(diagnosis.window, MIN_WINDOW))
    if diagnosis.output:
        evidence = f"It added {diagnosis.output:,} requested output tokens to a refused prompt."
        learned.suppose("output counts against the window", scope, evidence)


def _may_unbind(sent: Outgoing, inbound: Inbound, learned: Learned) -> bool:
    has_option = bool(inbound.body.wire.headers(Additions(loose_signatures=True)))
    if not has_option or sent.additions.loose_signatures or not sent.altered:
        return False
    return not learned.value("refuses to unbind reasoning")
