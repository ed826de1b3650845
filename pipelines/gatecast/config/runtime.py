"""The keys under `gate.runtime`, which the formats and the plugins declare."""

from functools import cache
from itertools import combinations
from typing import Any, Self

from pydantic import Field, GetCoreSchemaHandler, create_model
from pydantic_core import CoreSchema, core_schema

from gatecast_stages.catalog import by_name
from gatecast_stages.frozen import Frozen
from gatecast_stages.options.runtime import Runtime


class RuntimeChoices(dict[str, Any]):
    """The checked values of the keys that a config gives, in the order of their declaration."""

    def for_format(self, format: str) -> list[Runtime]:
        """Lists the declarations of the given keys that concern one format. A value that has
        `formats` of its own decides that in place of its declaration."""
        given = (by_name(Runtime)[name] for name in self)
        return [one for one in given if format in getattr(self[one.name], "formats", one.formats)]

    @property
    def public(self) -> dict[str, Any]:
        """The values that a bug report may quote, with their defaults."""
        declared = by_name(Runtime).values()
        return {one.name: self.get(one.name, one.default) for one in declared if one.public}

    @classmethod
    def checked(cls, written: object) -> Self:
        declared, values = by_name(Runtime), runtime_keys().model_validate(written)
        given = cls((name, value) for name, value in values if value != declared[name].default)
        for one, other in combinations((declared[name] for name in given), 2):
            fit = one.name in other.beside or other.name in one.beside
            if not fit and set(one.formats) & set(other.formats):
                raise ValueError(
                    f"{one.name} and {other.name} do not go together. Keep one of them"
                )
        return given

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        """Looks for the keys on first use, since a plugin's repair imports this module."""
        keys = handler.generate_schema(runtime_keys())
        return core_schema.no_info_plain_validator_function(
            cls.checked, json_schema_input_schema=keys
        )


def runtime_keys() -> type[Frozen]:
    """Gives a model with one field for each runtime that is declared now."""
    return _model_of(*by_name(Runtime).values())


@cache
def _model_of(*declared: Runtime) -> type[Frozen]:
    fields: dict[str, Any] = {
        one.name: (
            one.value | None if one.default is None else one.value,
            Field(one.default, description=one.description),
        )
        for one in declared
    }
    return create_model("RuntimeKeys", __base__=Frozen, **fields)
