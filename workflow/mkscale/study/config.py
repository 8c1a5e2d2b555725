"""The config's keys, types and defaults. config/README.md describes them for users."""

import difflib
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from mkscale.errors import InputError
from mkscale.study.units import canonical_size, duration_in_seconds


class ConfigError(InputError):
    """A message that starts with the key at fault, and so lacks only the file's name."""


class _KeyProblem(ValueError):
    def __init__(self, key: object, problem: str) -> None:
        super().__init__(problem)
        self.key = str(key)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


T = TypeVar("T")
# Numbers may come as text, since that is how `--config` passes nested ones.
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Index = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, AfterValidator(os.path.expanduser)]
Grid = Annotated[list[Count], Field(min_length=2, max_length=3)]
Share = Annotated[Number, Field(ge=0, le=1)]
Size = Annotated[str | None, BeforeValidator(lambda v: v if v is None else canonical_size(v))]
Seconds = Annotated[
    float | None, BeforeValidator(lambda v: v if v is None else duration_in_seconds(v))
]
Axis = Annotated[list[T], BeforeValidator(_listed), Field(min_length=1)]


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
                raise _KeyProblem(key, f"is not a known key. {hint}")
        return given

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
                raise _KeyProblem(key, f"applies only with {owner}. Remove it")


class Synthesis(Section):
    samples: Count
    shape: Grid = [51, 51, 51]
    seed: Index = 0
    volume_fraction: Annotated[list[Share], Field(min_length=2, max_length=2)] = [0.25, 0.75]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.volume_fraction[0] > self.volume_fraction[1]:
            raise _KeyProblem("volume_fraction", "must give the lower end first")
        return self


class Target(Section):
    property: Literal["stiffness"] | None = None
    young: list[Annotated[Number, Field(gt=0)]] = [2.4, 120.0]
    poisson: list[Annotated[Number, Field(gt=-1, lt=0.5)]] = [0.3, 0.3]
    axis: Index = 0
    key: Text | None = None
    table: Location | None = None
    column: Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("property", "key", "table")
        self._only_with("property", "young", "poisson", "axis")
        self._only_with("table", "column")
        if self.table and not self.column:
            raise _KeyProblem("column", "is missing. Name the table's column of targets")
        if len(self.young) < 2 or len(self.young) != len(self.poisson):
            raise _KeyProblem("young", "and poisson must each list one value for every phase")
        return self


class Dataset(Section):
    synthesize: Synthesis | None = None
    source: Location | None = None
    key: Text | None = None
    shape: Grid | None = None
    threshold: Number | None = None
    phases: Annotated[list[Number], Field(min_length=1, max_length=256)] | None = None
    target: Target | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("synthesize", "source")
        self._only_with("source", "key", "shape", "threshold", "phases")
        if self.phases and self.threshold is not None:
            raise _KeyProblem("phases", "and threshold exclude each other. Remove one")
        if self.phases and len(set(self.phases)) < len(self.phases):
            raise _KeyProblem("phases", "lists a value twice")
        if self.synthesize and self.target and self.target.key:
            raise _KeyProblem("target.key", "names an array in source, but there is no source")
        return self


class Model(Section):
    n_components: Count = 3
    degree: Index = 4
    correlations: Annotated[list[tuple[Index, Index]], Field(min_length=1)] = [(0, 0)]
    periodic: bool = True
    cutoff: Index | None = None


class Axes(Section):
    """As an `exclude` entry, it matches the cells that agree on every key it gives."""

    dataset: Axis[Text] = []
    stage: Axis[Literal["pca", "fit", "predict"]] = ["fit"]
    engine: Axis[Literal["spectral", "pymks"]] = ["spectral"]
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


class Sweep(Axes):
    name: Text | None = None
    exclude: Annotated[list[Axes], BeforeValidator(_listed)] = []
    repeats: Count = 5
    timeout: Seconds = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.dataset:
            raise _KeyProblem("dataset", "is missing")
        self._one_of("samples", "samples_per_worker")
        self._one_of("chunks", "chunks_per_worker")
        if not all(entry.model_fields_set for entry in self.exclude):
            raise _KeyProblem("exclude", "has an empty entry, which would exclude every cell")
        return self


class Config(Section):
    datasets: Annotated[dict[Text, Dataset], Field(min_length=1)]
    sweeps: Annotated[list[Sweep], Field(min_length=1)]
    results_dir: Location = "results"
    holdout: Annotated[Number, Field(ge=0, lt=1)] = 0.2
    model: Model = Model()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if set("{}") & set(self.results_dir):
            raise _KeyProblem("results_dir", "cannot hold braces, which Snakemake reserves")
        return self


def parse_config(given: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(given, fault) for fault in error.errors())) from None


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
    if isinstance(cause, _KeyProblem):
        path += f".{cause.key}"
    if cause is not None:
        problem = str(cause)
    elif fault["type"] == "missing":
        problem = "is missing"
    else:
        wanted = fault["msg"].split(", unable")[0].split(", got")[0].split(" after validation")[0]
        problem = f"is {fault['input']!r}, but should {wanted.partition(' should ')[2] or wanted}"
    return f"{path.removeprefix('.') or 'the config'} {problem}" + "." * (problem[-1] not in ".?")
