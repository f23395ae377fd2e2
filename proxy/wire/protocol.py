"""What the loop needs of a wire protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from foldline.engines.core.engine import Offer
from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import Message, Part
from foldline.engines.economics.prices import Usage
from foldline.proxy.wire.sse import KEEP_ALIVE, Event, Framer, Framing

Fields = Mapping[str, bytes]  # a body's values, less the history, as the client spelled them
Written = dict[tuple[bytes, ...], bytes]  # messages made of others, by the ones they are made of


class Unreadable(FoldlineError):
    """Valid JSON that is not what the protocol describes. The upstream may still take it."""


class Additions(Struct, frozen=True, gc=False):
    """How an outgoing request differs from the client's, beside its history."""

    tools: tuple[Offer, ...] = ()
    guidance: str = ""  # goes at the end of the system prompt
    last_round: bool = False  # no tool may be called
    usage: bool = False  # ask for usage
    loose_signatures: bool = False  # ask the upstream to drop reasoning that a rewrite has unbound
    role: bool = False  # a role call: free text, whatever format or tool the client forces
    bare: bool = False  # a role call without the client's tools and system prompt
    model: str = ""  # a role call on another model, without the client's model-specific settings
    inline: bool = False  # tools and guidance go inside the conversation, after the cached head
    marks: bool = False  # set cache marks, where the client has set none
    bridges: bool = False  # let no user message follow a tool's directly

    @property
    def goes_inline(self) -> bool:
        """Another model may not take tools inline, and has no cached head to keep."""
        return self.inline and bool(self.tools) and not self.model


class HeadMarks(NamedTuple):
    """The lifetimes, in seconds, of the cache marks that are outside the history."""

    tools: tuple[int, ...] = ()
    system: tuple[int, ...] = ()
    automatic: tuple[int, ...] = ()  # the top-level mark, which stands on the last block

    @property
    def lifetimes(self) -> tuple[int, ...]:
        return self.tools + self.system + self.automatic


@dataclass(frozen=True, slots=True)
class Envelope:
    """A request, less its history."""

    fields: Fields
    leading: Sequence[Message]  # the history's leading system messages
    system: Sequence[Message]  # those, and a system prompt that came as a field
    model: str
    stream: bool
    tool_names: frozenset[str]
    tool_tokens: int
    tool_room: int  # how many tools may be added; 0 if the client sent none or wants many choices
    output_tokens: int  # requested, where they count against the window
    # The model could call a tool of ours: there are tools, and the choice among them is its own.
    can_call_tools: bool = False
    takes_tools_inline: bool = False  # so tools can join without breaking the cached head
    structured: bool = False  # the reply's text must be one value in a given format
    lacks_usage: bool = False  # the reply will report none unless the proxy asks
    cache_seconds: float | None = None  # the cache's lifetime, if the request says; 0 for no cache
    bypass: str = ""  # why the history cannot be rewritten, if it cannot
    needs_marks: bool = False  # the model caches only what is marked
    marks: HeadMarks = HeadMarks()  # noqa: RUF009 (it is immutable)
    # The rest is what `dress` leaves for `arrange`.
    added: Additions = Additions()  # noqa: RUF009
    inline: Sequence[Message] = ()  # the tools and guidance that go inside the conversation
    written: Written = field(default_factory=dict, init=False, compare=False)


class Failure(NamedTuple):
    status: int  # for an error inside a 200, the status that it stands for
    body: bytes  # an error in the protocol's shape
    came_as: bytes = b""  # for an error inside a 200, the events or the body that held it

    @property
    def inside_200(self) -> bool:
        """If so, the client must get it inside a 200 too, from `Reply.fail`."""
        return bool(self.came_as)


@dataclass(slots=True)
class Round:
    """One upstream reply."""

    messages: list[Message] = field(default_factory=list)  # as the upstream wants them back
    usage: Usage | None = None
    truncated: bool = False  # it hit the output limit
    failure: Failure | None = None  # it carried an error, or broke off

    @property
    def calls(self) -> list[Part]:
        return [call for message in self.messages for call in message.calls]

    def found_no_room(self, full: int) -> bool:
        """Whether it ended for length before it began, with a prompt of at least `full` tokens."""
        if not self.truncated or self.usage is None:
            return False
        said = any(message.text for message in self.messages)
        return not said and self.usage.output <= 1 and self.usage.prompt >= full


class Reference(Message, frozen=True, gc=False):
    """Stands for a message that the server holds. Its one part's `name` is that message's id."""


class Holding(ABC):
    """How a protocol lets the server hold a history, which a client then continues by an id."""

    field: str  # the one that names the reply to continue
    inherited: tuple[str, ...] = ()  # fields that the server supplies where a request has none

    @abstractmethod
    def continued(self, fields: Fields) -> str | None:
        """The id of the reply to continue, or "" for none. None if that cannot be told."""

    @abstractmethod
    def keeps(self, fields: Fields) -> bool:
        """Whether the client may come back to this request's reply."""

    @abstractmethod
    def kept_reply(self, received: Sequence[Message]) -> Sequence[Message]:
        """A reply, less what the upstream would not take back."""

    def kept(self, message: Message) -> Message:
        """A client's message, less what held only for the request that brought it."""
        return message

    def id_of(self, message: Message) -> str:
        """What a `Reference` to this message of a reply would name."""
        return ""


class Reply(ABC):
    """Joins upstream rounds into the one response that the client receives.

    Calls to the `hidden` tools are left out. Text, reasoning and the client's own calls are passed
    on as they arrive; a round's opening events wait for its first content, and its ending waits
    for `finish`. A lone round without hidden calls comes out as the upstream sent it.
    """

    def __init__(self, envelope: Envelope, hidden: frozenset[str]) -> None:
        self.envelope = envelope
        self.hidden = hidden
        self.ended = False  # the round's last event has come, whether or not the server hangs up

    def id(self) -> str:
        """The id that the client gets, where it can continue a reply by that."""
        return ""

    def is_stream(self, content_type: str) -> bool:
        """Whether a round of this type goes to `feed`, rather than to `load`."""
        unnamed = "json" not in content_type and "html" not in content_type
        return "event-stream" in content_type or (self.envelope.stream and unnamed)

    def framer(self, max_bytes: int) -> Framing:
        """What cuts a streamed round into events."""
        return Framer(max_bytes)

    @abstractmethod
    def feed(self, event: Event) -> bytes:
        """Take one event of a streamed round; return what the client may have now."""

    @abstractmethod
    def load(self, body: bytes) -> None:
        """Take a round that came whole. Raises `Unreadable` if it is no reply."""

    @abstractmethod
    def end_round(self, full: int | None = None) -> Round:
        """A round that failed before its first content leaves no trace, so it can be retried.

        `full` is the size of prompt from which the window counts as full. If it is given, a round
        that `found_no_room` fails as an overflow.
        """

    @abstractmethod
    def received(self) -> list[Message]:
        """The whole reply as a client will send it back."""

    @abstractmethod
    def finish(self) -> bytes:
        """The rest of the stream, or the whole body if the rounds came whole."""

    @abstractmethod
    def fail(self, failure: Failure) -> bytes:
        """The rest of a 200 that ends in this failure. One `inside_200` keeps its form."""


class Wire(ABC):
    name: str
    endpoint: str  # how its path ends
    history_field: str
    takes_text = False  # whether a plain string may stand for the history
    holding: Holding | None = None
    keep_alive = KEEP_ALIVE  # fills a silence in a stream

    def at(self, path: str, query: str) -> "tuple[Wire, str] | None":
        """The wire for a request to this URL, and the endpoint that its path ends with.

        None if the path is not this protocol's. Where the URL says what other protocols say in
        the body, such as the model, the wire returned knows it.
        """
        return (self, self.endpoint) if path.endswith(self.endpoint) else None

    def unwrapped(self, count: bytes) -> bytes | None:
        """The request that the body of a token count wraps, if it wraps one."""
        return None

    def wrapped(self, request: bytes) -> bytes:
        """Undoes `unwrapped`."""
        return request

    def grouped(self, data: bytes, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """From where the history's items lie in `data` to where its messages do."""
        return spans

    @abstractmethod
    def describe(self, raw: bytes) -> Message:
        """Raises `Unreadable` if this is no message. The message may have a tidier `raw`."""

    def describe_after(self, raw: bytes, before: Message) -> Message:
        """`describe`, where the message before this one is known."""
        return self.describe(raw)

    @abstractmethod
    def envelope(self, fields: Fields, leading: Sequence[Message]) -> Envelope:
        """Raises `Unreadable`. Called only when the fields or leading messages have changed."""

    def with_history(self, envelope: Envelope, history: Sequence[Message]) -> Envelope:
        """The envelope with what only the messages say of the cache; itself if that is nothing."""
        return envelope

    @abstractmethod
    def user(self, text: str) -> Message: ...

    @abstractmethod
    def results(self, results: Sequence[tuple[Part, str]]) -> list[Message]:
        """Answer these calls with these texts."""

    @abstractmethod
    def edit(self, message: Message, texts: Mapping[int, str]) -> Message:
        """Put text in place of the text, result or image parts at these indexes."""

    @abstractmethod
    def without_reasoning(self, message: Message) -> Sequence[Message]:
        """The message less its reasoning; nothing if that was all of it."""

    def with_images(self, note: Message, images: Sequence[tuple[Message, Part]]) -> Message | None:
        """The note with these images. None if `pictures.py` can write it, from typed items."""
        return None

    @abstractmethod
    def dress(self, envelope: Envelope, additions: Additions) -> Envelope:
        """The envelope with the additions in its `fields` and `leading`. The loop caches it."""

    @abstractmethod
    def arrange(self, envelope: Envelope, view: Sequence[Message]) -> list[bytes]:
        """The outgoing history: a dressed envelope's leading messages, then the view.

        This is where the protocol's rules on neighbouring roles and cache marks are met. It runs
        on every request, and what it returns for a view must stay a prefix as the view grows.
        """

    def headers(self, additions: Additions) -> Mapping[str, str]:
        """Values that the additions need in comma-separated headers."""
        return {}

    @abstractmethod
    def reply(self, envelope: Envelope, hidden: frozenset[str]) -> Reply:
        """`envelope` is the client's, so the reply holds only what the client asked for."""

    @abstractmethod
    def error(self, status: int, message: str, code: str) -> bytes:
        """An error body that the protocol's SDKs understand."""
