"""The base of every value that is stored or sent to a worker."""

import ast
import inspect
import textwrap
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler


class Frozen(BaseModel):
    # Validators are built on first use, which keeps a cached run's start-up short.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        ser_json_inf_nan="constants",
    )

    def overlaid(self, other: Self) -> Self:
        """With the fields that `other` was given outright."""
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> Any:
        """Describe each field by its docstring. pydantic's `use_attribute_docstrings` does so as
        each class is imported, which adds 60 ms, a tenth of a cached run, to every start."""
        schema = handler(core)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for base in reversed(cls.__mro__[: cls.__mro__.index(Frozen)]):
            for name, text in _docstrings(base).items():
                if name in properties:
                    properties[name]["description"] = text
        return schema


def _docstrings(kind: type) -> dict[str, str]:
    found = {}
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    except OSError:  # A plugin may build its options at run time.
        return {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
