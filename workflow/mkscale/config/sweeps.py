"""The config's `sweeps`: their axes, and how often their cells are repeated."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mkscale.config.engines import checked_params
from mkscale.config.schema import (
    Axis,
    Count,
    KeyProblem,
    Number,
    Seconds,
    Section,
    Size,
    Text,
    listed,
)
from mkscale.config.units import duration_in_seconds, share


def _saturation(value: object) -> str:
    """One spelling for each, so that 2 and 2.0 name the same cell."""
    with suppress(ValueError):
        if (number := float(str(value).replace(".inf", "inf"))) >= 0.01:
            return f"{number:g}" if number < 1e5 else "inf"
    raise ValueError(f"must be a number such as 1.1, or inf, not {value!r}")


class Axes(Section):
    """As an `exclude` entry, it matches the cells that agree on every key it gives."""

    dataset: Axis[Text] = []
    stage: Axis[Literal["pca", "fit", "predict"]] = ["fit"]
    engine: Axis[Text] = ["spectral"]
    samples: Axis[Count] = []
    samples_per_worker: Axis[Count] = []
    chunks: Axis[Count] = []
    chunks_per_worker: Axis[Count] = []
    workers: Axis[Count] = [1]
    threads: Axis[Count] = [1]
    device: Axis[Literal["cpu", "gpu"]] = ["cpu"]
    nodes: Axis[Count] = [1]
    gpus: Axis[Count] = [1]
    layout: Axis[Literal["rechunked", "stored"]] = ["rechunked"]
    memory_limit: Axis[Size] = [None]
    worker_saturation: Axis[Annotated[str, BeforeValidator(_saturation)]] = ["1.1"]
    work_stealing: Axis[bool] = [True]
    params: Annotated[dict[Text, Axis[Any]], AfterValidator(checked_params)] = {}

    def matches(self, point: Mapping[str, Any]) -> bool:
        """Whether a cell's axes agree with every key that this entry gives."""
        shares = {f"{n}_per_worker": point[n] / point["workers"] for n in ("samples", "chunks")}
        values = {**point, **shares}
        axes, params = self.model_fields_set - {"params"}, point.get("params") or {}
        return all(values[axis] in getattr(self, axis) for axis in axes) and all(
            name in params and params[name] in allowed for name, allowed in self.params.items()
        )


class Precision(Section):
    """Repeating goes on until the interval is `within` a share of the median, or for a time."""

    within: Annotated[Number, BeforeValidator(share), Field(gt=0, lt=1)]
    or_after: Annotated[float, BeforeValidator(duration_in_seconds)]


class Sweep(Axes):
    name: Text | None = None
    exclude: Annotated[list[Axes], BeforeValidator(listed)] = []
    repeats: Count = 5
    repeat_until: Precision | None = None
    timeout: Seconds = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.dataset:
            raise KeyProblem("dataset", "is missing")
        self._one_of("samples", "samples_per_worker")
        self._one_of("chunks", "chunks_per_worker")
        if not all(entry.model_fields_set - {"params"} or entry.params for entry in self.exclude):
            raise KeyProblem("exclude", "has an empty entry, which would exclude every cell")
        if self.repeat_until and self.timeout and self.repeat_until.or_after >= self.timeout:
            problem = "must be less than timeout, which would discard the repeats"
            raise KeyProblem("repeat_until.or_after", problem)
        return self
