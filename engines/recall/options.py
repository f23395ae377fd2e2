"""The settings of search and retrieval."""

from pydantic import Field, PositiveInt

from foldline.engines.core.engine import Options

PAGE_CHARACTERS = 16_000


class RecallOptions(Options):
    page_characters: PositiveInt = PAGE_CHARACTERS
    hits: PositiveInt = 5
    max_hits: PositiveInt = 20
    fill_limit: float = Field(default=0.95, gt=0, le=1)  # of the window, for what is brought back
