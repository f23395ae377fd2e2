"""From a model's tool call to typed arguments, and from a refusal to an ordinary result."""

import tomllib
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import from_json

from foldline.engines.core.engine import Tool
from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.message import Part
from foldline.engines.core.steps import Steps
from foldline.engines.core.turn import Turn
from foldline.engines.reduction.summary import excerpt

Words = Annotated[str, StringConstraints(min_length=1)]  # not blank


class ToolError(FoldlineError):
    """A request that changes nothing. The message names the cause and the next step."""


class Arguments(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, str_strip_whitespace=True, frozen=True
    )
    example: ClassVar[str] = "{}"

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {name: item for name, item in value.items() if item is not None}


A = TypeVar("A", bound=Arguments)


def parse(shape: type[A], text: str) -> A:
    try:
        value = from_json(text.strip() or "{}")
        if isinstance(value, str):  # models now and then encode a value twice
            value = from_json(value)
        return shape.model_validate(value)
    except ValidationError as error:
        problem = problems(error)
    except ValueError as error:
        problem = f"the arguments are not valid JSON ({error})"
    raise ToolError(f"{problem}. Expected {shape.example}")


def problems(error: ValidationError) -> str:
    """The first few, each with the field that it is about."""
    lines = []
    for found in error.errors(include_url=False, include_input=False)[:3]:
        field = excerpt(".".join(map(str, found["loc"])))
        lines.append(f"{field or 'arguments'}: {found['msg']}")
    return "; ".join(lines)


def definitions(package: str) -> dict[str, Any]:
    """An engine's `tools.toml`: a description, `properties` and `required` for each tool."""
    return tomllib.loads(files(package).joinpath("tools.toml").read_text("utf-8"))


def tool(name: str, definition: dict[str, Any], run: Callable[[Turn, Part], Steps[str]]) -> Tool:
    def answer(turn: Turn, call: Part) -> Steps[str]:
        try:
            return (yield from run(turn, call))
        except ToolError as refusal:
            return f"Refused: {refusal}"

    schema = {"type": "object", **definition}
    return Tool(name, schema.pop("description"), schema, answer)
