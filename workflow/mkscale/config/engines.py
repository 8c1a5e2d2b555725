"""The config's `engines`, and the `params` that they and the sweeps give."""

import json
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from mkscale.config.schema import KeyProblem, Location, Megabytes, Minutes, Section, Text
from mkscale.factory_names import BUILT_IN, split_factory


def checked_params(params: dict[str, Any]) -> dict[str, Any]:
    for name, value in params.items():
        if not (name.isascii() and name.isidentifier()):
            raise KeyProblem(name, "cannot name an argument. Use letters, digits and _")
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise KeyProblem(name, f"cannot be {value!r}. Put it in quotes") from None
    return json.loads(json.dumps(params))  # as a job will get them


def _factory(text: str) -> str:
    if text not in BUILT_IN and not split_factory(text):
        raise ValueError(
            f"is {text!r}, but should be a file and a name in it, such as pipelines/mine.py:build, "
            f"or package.module:name, or {' or '.join(BUILT_IN)}"
        )
    return text


class Engine(Section):
    factory: Annotated[Location, AfterValidator(_factory)]
    params: Annotated[dict[Text, Any], AfterValidator(checked_params)] = {}
    python: Location | None = None
    conda: Location | None = None
    memory: Megabytes | None = None
    walltime: Minutes | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.python and self.conda:
            raise KeyProblem("python", "and conda exclude each other. Remove one")
        return self

    @property
    def is_own(self) -> bool:
        """Whether the factory is the user's."""
        return self.factory not in BUILT_IN
