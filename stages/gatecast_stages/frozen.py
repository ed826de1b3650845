"""The base of every value that is stored or sent to a worker."""

from typing import Self

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # Validators are built on first use, which keeps a cached run's start-up short.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="constants",
    )

    def overlaid(self, other: Self) -> Self:
        """With the fields that `other` was given outright."""
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})
