"""The recall engine: one search and one retrieval, which come with every other engine."""

from collections.abc import Callable, Sequence
from importlib.resources import files

from foldline.engines.core.arguments import definitions, parse, tool
from foldline.engines.core.engine import Engine, Tool
from foldline.engines.core.features import Feature, Features, lookup_names
from foldline.engines.core.generations import generations
from foldline.engines.core.message import Part, count_tokens
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.recall.options import RecallOptions
from foldline.engines.recall.pointers import restore_pointers
from foldline.engines.recall.read_tool import ReadArguments, answer_read
from foldline.engines.recall.room import spend
from foldline.engines.recall.search import SearchArguments, answer_search

GUIDANCE = files(__package__).joinpath("guidance.txt").read_text("utf-8").strip()


class Recall(Engine):
    offers = (Feature.RETRIEVAL,)

    def __init__(self, options: RecallOptions) -> None:
        self._options = options

    def tools(self, features: Features) -> Sequence[Tool]:
        defined = definitions(__package__)
        search, read = lookup_names(features)
        if keeper := generations(features):
            defined[search]["properties"] |= defined["filters"]
            if keeper.searches_sessions:
                defined[search]["properties"] |= defined["scopes"]
            defined["decompress"]["properties"] |= defined["neighbours"]
        return [tool(read, defined[read], self._read), tool(search, defined[search], self._search)]

    def guidance(self, features: Features, name: Callable[[str], str]) -> str:
        search, read = lookup_names(features)
        return GUIDANCE.format(search=name(search), read=name(read))

    def before(self, turn: Turn) -> Steps[None]:
        if turn.view.plan and turn.durable and not turn.side:
            yield from restore_pointers(turn, self._options.fill_limit)

    def _search(self, turn: Turn, call: Part) -> Steps[str]:
        result = yield from answer_search(turn, self._options, parse(SearchArguments, call.text))
        spend(turn, count_tokens(result))
        return result

    def _read(self, turn: Turn, call: Part) -> Steps[str]:
        result = yield from answer_read(turn, self._options, parse(ReadArguments, call.text))
        spend(turn, count_tokens(result))
        return result
