"""A search asks the index for ever looser matches until it has enough accepted hits.

The database ranks one page of the newest matches at a time, so a common word costs no more in a
long session than in a short one. Older pages are read only while hits are lacking.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from foldline.engines.core.refs import Ref, parse_ref
from foldline.engines.core.steps import Hit
from foldline.engines.core.words import (
    Phrase,
    keywords,
    locate,
    near_misses,
    pieces,
    verbatim,
    words,
)
from foldline.storage.search.indexing import catch_up
from foldline.storage.search.scope import Scope, scope_of
from foldline.storage.sql.database import (
    Database,
    Dialect,
    Match,
    Row,
    Script,
    Term,
    run,
    run_among,
)
from foldline.storage.sql.texts import passage_texts

PAGE = 128
LARGEST_PAGE = 4096
QUERY_CHARACTERS = 2000
PHRASE_WORDS = 32
KEYWORDS = 16
CORRECTED_WORDS = 3


class _Found(NamedTuple):
    hit: Hit  # at the start of its passage
    text: str


async def search(
    database: Database,
    query: str,
    limit: int,
    session: str | None,
    owner: str | None,
    accept: Callable[[Hit], bool],
) -> list[Hit]:
    query = query[:QUERY_CHARACTERS]
    phrase = tuple(words(query)[:PHRASE_WORDS])
    scope = await database.read(scope_of(session, owner)) if phrase and limit > 0 else None
    if scope is None:
        return []
    await catch_up(database, scope)
    hunt = _Hunt(database, scope, query, limit, accept)
    await hunt.collect([[Term(phrase)]], exact=True)
    wanted = sorted(keywords(query), key=lambda keyword: -len("".join(keyword)))[:KEYWORDS]
    groups = [_spellings(keyword) for keyword in wanted]
    if groups != [[Term(phrase)]]:
        await hunt.collect(groups)
    if len(hunt.found) < limit:
        for match in await database.read(_looser(database.dialect, scope, groups)):
            hunt.loose = True
            await hunt.collect(match)
    return [
        replace(hit, offset=hit.offset + locate(text, query)) for hit, text in hunt.found.values()
    ]


@dataclass(slots=True)
class _Hunt:
    database: Database
    scope: Scope
    query: str
    limit: int
    accept: Callable[[Hit], bool]
    found: dict[tuple[str, Ref], _Found] = field(default_factory=dict)
    seen: set[int] = field(default_factory=set)
    loose: bool = False  # it has come to near misses and to some of the words

    async def collect(self, match: Match, *, exact: bool = False) -> None:
        """Add a match's hits. With `exact`, those that spell the query as given come first."""
        scope = self.scope
        size = PAGE
        while len(self.found) < self.limit:
            page = await self.database.read(_page(self.database.dialect, scope, match, size))
            ranked = sorted(page, key=lambda row: -row[1])
            await self._take([row[0] for row in ranked if row[0] not in self.seen], exact)
            if len(page) < size:
                return
            scope = scope._replace(last=page[-1][0] - 1)
            size = min(4 * size, LARGEST_PAGE)

    async def _take(self, passages: list[int], exact: bool) -> None:
        self.seen.update(passages)
        inexact = []
        size = 2 * self.limit
        while passages and len(self.found) < self.limit:
            some = passages[:size]
            passages = passages[size:]
            size = 4 * size
            places = await self.database.read(_places(self.scope, some))
            # `accept` reads the caller's state, so it runs here and not on the database's thread.
            accepted = {passage: list(filter(self.accept, places[passage])) for passage in some}
            kept = [passage for passage in some if accepted[passage]]
            texts = await self.database.read(passage_texts(kept)) if kept else {}
            for passage in filter(texts.__contains__, kept):
                found = [_Found(hit, texts[passage]) for hit in accepted[passage]]
                if exact and verbatim(texts[passage], self.query) < 0:
                    inexact += found
                else:
                    self._add(found)
        self._add(inexact)

    def _add(self, candidates: list[_Found]) -> None:
        for found in candidates:
            if len(self.found) < self.limit:
                hit = replace(found.hit, loose=self.loose)
                self.found.setdefault((hit.session, hit.ref), _Found(hit, found.text))


def _spellings(keyword: Phrase) -> list[Term]:
    """`userName` also matches `user_name` and `getUserName`."""
    split = tuple(piece for word in keyword for piece in pieces(word))
    return [Term(phrase) for phrase in dict.fromkeys([keyword, split])]


def _looser(dialect: Dialect, scope: Scope, groups: list[list[Term]]) -> Script[list[Match]]:
    """Every word or a near miss of it; then any rare word; then any word."""
    known = []
    rare = []
    corrected = 0
    for group in groups:
        word, *rest = group[0].words
        count = yield from _count(dialect, scope, group)
        if not rest and len(word) >= 3 and count < PAGE:
            group = [*group, Term((word,), prefix=True)]
            if not count and 4 <= len(word) <= 32 and corrected < CORRECTED_WORDS:
                corrected += 1
                # The index holds stems, which may be shorter than the start of a word.
                stems = [word[:-cut] for cut in (2, 3, 4) if len(word) - cut >= 5]
                group += [Term((other,)) for other in near_misses(word) + stems]
            count = count or (yield from _count(dialect, scope, group))
        if count:
            known.append(group)
        if 0 < count < PAGE:
            rare.append((count, group))
    if len(known) < 2:
        return [known] if known else []
    every = [term for group in known for term in group]
    # Rarest first, and only as many as one page can rank: newer matches would crowd them out.
    rarest: list[Term] = []
    room = PAGE
    for count, group in sorted(rare, key=lambda pair: pair[0]):
        room -= count
        rarest += group if room >= 0 else ()
    return [known, [rarest, every], [every]] if rarest else [known, [every]]


def _select(
    columns: str, dialect: Dialect, scope: Scope, match: Match, size: int
) -> Script[list[Row]]:
    return run(
        f"""SELECT {columns} {dialect.matching(match)} {scope.passages}
        ORDER BY words.rowid DESC LIMIT ?""",
        *(dialect.expression(match), scope.first, scope.last, *scope.values, size),
    )


def _page(dialect: Dialect, scope: Scope, match: Match, size: int) -> Script[list[Row]]:
    return _select(f"id, {dialect.rank} * weight", dialect, scope, match, size)


def _count(dialect: Dialect, scope: Scope, group: list[Term]) -> Script[int]:
    return len((yield from _select("id", dialect, scope, [group], PAGE)))


def _places(scope: Scope, passages: list[int]) -> Script[dict[int, list[Hit]]]:
    """The documents that hold each passage, newest first."""
    rows = yield from run_among(
        f"""WITH RECURSIVE above (passage, piece, start) AS (
            SELECT id, id, CAST(0 AS BIGINT) FROM passages WHERE id IN (*?)
            UNION ALL
            SELECT passage, parent, above.start + links.start FROM above JOIN links ON child = piece
        ) SELECT passage, sessions.id, ref, min(start), time
        FROM above CROSS JOIN documents CROSS JOIN sessions
        WHERE documents.piece = above.piece AND key = session {scope.sessions}
        GROUP BY passage, sessions.id, ref, time ORDER BY time DESC, ref DESC""",
        passages,
        *scope.values,
    )
    places = defaultdict(list)
    for passage, session, ref, start, time in rows:
        places[passage].append(Hit(session.decode(), cast(Ref, parse_ref(ref)), start, time))
    return places
