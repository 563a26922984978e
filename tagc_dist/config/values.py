"""The kinds of value that settings take."""

import re
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator


def seconds_of(value: Any) -> Any:
    """A duration such as `30d` in seconds. Anything else stays as it is."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([smhd])", value.lower()) if isinstance(value, str) else None
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]] if match else value


Duration = Annotated[float, Field(gt=0), BeforeValidator(seconds_of)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _a_flag_is_not_a_number(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and not _takes(cls.model_fields[info.field_name].annotation, value):
            raise ValueError(f"it cannot be {str(value).lower()}")
        return value


def _takes(annotation: Any, flag: bool) -> bool:
    return annotation is bool or annotation is flag or any(_takes(one, flag) for one in get_args(annotation))
