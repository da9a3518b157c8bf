"""What all of the API's models have in common."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel


class ApiModel(BaseModel):
    """snake_case in Python, camelCase in the cluster. A field's docstring is its `kubectl explain`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        defer_build=True,
    )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Only a schema needs the docstrings. Pydantic would parse the source for them in every command."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for model in reversed(cls.__mro__[: cls.__mro__.index(ApiModel)]):
            for name, text in _field_docstrings(model):
                properties[name if name in properties else cls.model_fields[name].alias]["description"] = text
        return schema


def _field_docstrings(model: type) -> Iterator[tuple[str, str]]:
    definition = ast.parse(textwrap.dedent(inspect.getsource(model))).body[0]
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, inspect.cleandoc(text)


class Condition(ApiModel):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, as one stable word."""
    message: str
    """The cause and what to do about it."""
    observed_generation: int = 0
    """The generation of the spec that this describes."""
    last_transition_time: str = Field(default="", json_schema_extra={"format": "date-time"})
    """When the status last changed."""
