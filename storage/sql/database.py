"""What the SQL needs of a database.

A script is a generator that yields statements and is sent their rows. It does no I/O, so one
script serves a blocking driver on a thread and an asynchronous one.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from foldline.engines.core.words import Phrase
from foldline.storage.store import StoreError

WAIT_SECONDS = 2.0
MOST_PARAMETERS = 500

T = TypeVar("T")
Row = Sequence[Any]
Cause = Literal["asked", "age", "size"]  # of a deletion: a person, or one of the retention limits


class Damaged(StoreError):
    """The database was damaged, and an empty one has taken its place."""


class Full(StoreError):
    """There is no room on the disk, or within the size limit."""


class Statement(NamedTuple):
    text: str  # with a `?` for each value
    values: Sequence[Any]
    many: bool = False  # `values` holds a row of values for each run


Script = Generator[Statement, list[Row], T]


class Term(NamedTuple):
    words: Phrase  # letters and digits only, so never syntax
    prefix: bool = False


Match = Sequence[Sequence[Term]]  # one term from each group


class Dialect(Protocol):
    """The SQL that differs. The search index is the table `words`, keyed by `rowid`."""

    name: str
    schema: dict[str, str]  # fills the gaps in the migration files
    row_lock: str
    rank: str  # higher is better
    index: str  # takes a passage and its terms

    def matching(self, match: Match) -> str:
        """FROM and WHERE over `words` and `passages`, taking an expression and two bounds."""

    def expression(self, match: Match) -> str: ...

    def reserve(self, count: int) -> Script[Sequence[int]]:
        """Rising ids that have never been used."""

    def lock(self, *, alone: bool) -> Script[None]:
        """Writers run side by side until one needs the whole store."""

    def unindex(self, passages: Iterable[tuple[int, str]]) -> Script[None]: ...

    def size(self) -> Script[int]: ...


class Database(Protocol):
    dialect: Dialect
    shared: bool

    async def start(self) -> None:
        """Connect, and bring the schema up to date."""

    async def glance(self, statement: Statement) -> list[Row]:
        """Look one row up by its key, as fast as can be."""

    async def read(self, script: Script[T]) -> T: ...

    async def write(self, script: Script[T]) -> T:
        """Run the script as one transaction."""

    async def tidy(self) -> None:
        """Upkeep that would otherwise fall to a write that a request is waiting for."""

    def has_room(self) -> bool:
        """Whether the disk can take more, and still leave enough to delete with."""

    async def make_room(self) -> None:
        """Before each step of a deletion: keep the WAL short, and find room on a full disk."""

    async def footprint(self, most_wal_bytes: int) -> int:
        """All that counts towards the size limit, after emptying a WAL that is longer."""

    async def scrub(self, cause: Cause) -> None:
        """Clear away what deleted rows left behind. Raises `Full` if only room is lacking."""

    async def close(self) -> None: ...


def run(text: str, *values: Any) -> Script[list[Row]]:
    return (yield Statement(text, values))


def run_each(text: str, rows: Sequence[Row]) -> Script[None]:
    if rows:
        yield Statement(text, rows, many=True)


def run_among(text: str, among: Iterable[Any], *values: Any) -> Script[list[Row]]:
    """Run a statement whose first values are a list, written `(*?)`, of any length."""
    items = list(among)
    rows: list[Row] = []
    for start in range(0, len(items), MOST_PARAMETERS):
        some = items[start : start + MOST_PARAMETERS]
        rows += yield from run(text.replace("*?", ",".join("?" * len(some))), *some, *values)
    return rows


def blob(text: str) -> bytes:
    """Names are stored as bytes: PostgreSQL's text holds no NUL, and sorts by locale."""
    return text.encode(errors="replace")


async def can_write(database: Database) -> bool:
    """Whether a write would leave the room that deleting needs."""
    if not database.has_room():
        await database.footprint(0)  # emptying the WAL may be enough
    return database.has_room()
