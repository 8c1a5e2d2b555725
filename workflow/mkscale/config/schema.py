"""Typed settings whose errors name the key at fault."""

import difflib
import os
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from mkscale.config.units import (
    canonical_size,
    duration_in_seconds,
    scheduler_megabytes,
    walltime_in_minutes,
)
from mkscale.errors import InputError


class ConfigError(InputError):
    """A message that starts with the key at fault, and so lacks only the file's name."""


class KeyProblem(ValueError):
    def __init__(self, key: object, problem: str) -> None:
        super().__init__(problem)
        self.key = str(key)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _split(lines: list[str]) -> list[str]:
    try:
        return [word for line in lines for word in shlex.split(line)]
    except ValueError:
        raise ValueError("has a quote that is not closed") from None


T = TypeVar("T")
# Numbers may come as text, since that is how `--config` passes nested ones.
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Index = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, AfterValidator(os.path.expanduser)]
Size = Annotated[str | None, BeforeValidator(lambda v: v if v is None else canonical_size(v))]
Seconds = Annotated[
    float | None, BeforeValidator(lambda v: v if v is None else duration_in_seconds(v))
]
Megabytes = Annotated[int, BeforeValidator(scheduler_megabytes)]
Minutes = Annotated[int, BeforeValidator(walltime_in_minutes)]
Command = Annotated[list[str], BeforeValidator(listed), AfterValidator(_split)]
Axis = Annotated[list[T], BeforeValidator(listed), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError(f"must hold keys and values, not {given!r}")
        for key in given:
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0.7)
                known = ", ".join(cls.model_fields)
                hint = f"Did you mean '{close[0]}'?" if close else f"The keys here are {known}."
                raise KeyProblem(key, f"is not a known key. {hint}")
        return given

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [_explain(given, fault) for fault in error.errors()]
            raise ConfigError("\n".join(faults)) from None

    def _given(self, *keys: str) -> list[str]:
        return [k for k in keys if k in self.model_fields_set and getattr(self, k) is not None]

    def _one_of(self, *keys: str) -> str:
        given = self._given(*keys)
        if len(given) != 1:
            raise ValueError(f"needs exactly one of the keys {' and '.join(keys)}")
        return given[0]

    def _only_with(self, owner: str, *keys: str) -> None:
        for key in self._given(*keys):
            if not self._given(owner):
                raise KeyProblem(key, f"applies only with {owner}. Remove it")


def _explain(given: Any, fault: Mapping[str, Any]) -> str:
    path = ""
    for step in fault["loc"]:
        if isinstance(given, Mapping):
            path += f".{step}"
            given = given.get(step)
        elif isinstance(given, list | tuple) and isinstance(step, int):
            path += f"[{step}]"
            given = given[step] if step < len(given) else None
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, KeyProblem):
        path += f".{cause.key}"
    if cause is not None:
        problem = str(cause)
    elif fault["type"] == "missing":
        problem = "is missing"
    else:
        wanted = fault["msg"].split(", unable")[0].split(", got")[0].split(" after validation")[0]
        problem = f"is {fault['input']!r}, but should {wanted.partition(' should ')[2] or wanted}"
    return f"{path.removeprefix('.') or 'the config'} {problem}" + "." * (problem[-1] not in ".?")
