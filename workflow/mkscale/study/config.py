"""The config's keys, types and defaults. Its docstrings become config/README.md."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from mkscale.errors import InputError
from mkscale.io.options import ReadOptions
from mkscale.model.spec import ModelSpec
from mkscale.options import one_of
from mkscale.physics.properties import BOUNDARIES, PROPERTIES, Property
from mkscale.study.cells import BUILT_IN, COMMAND, engine_kind, split_factory
from mkscale.study.commands import checked_command
from mkscale.study.schema import (
    Axis,
    Command,
    ConfigError,
    Count,
    Index,
    KeyProblem,
    Location,
    Megabytes,
    Minutes,
    Number,
    Seconds,
    Section,
    Size,
    Text,
    as_numbers,
    listed,
    parse_options,
)
from mkscale.units import duration_in_seconds, share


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
            f"or package.module:name, or one of {', '.join(BUILT_IN)}"
        )
    return text


class Engine(Section):
    """A pipeline or a program to time, beside `spectral`, `pymks` and `pymks-lstsq`."""

    factory: Annotated[Location, AfterValidator(_factory)] = ""
    """`FILE.py:name` or `package.module:name`; or one of those three, with other params."""
    command: Annotated[Text, AfterValidator(checked_command)] = ""
    """A program with its arguments and placeholders, in place of a factory."""
    params: Annotated[dict[Text, Any], AfterValidator(checked_params)] = {}
    """The factory's arguments, a command's further placeholders, or else keys of `model`."""
    python: Location | None = None
    """A factory's own interpreter."""
    conda: Location | None = None
    """Or its conda environment: a file, a name or a folder."""
    memory: Megabytes | None = None
    """What each cell asks a queue for on each node, such as `8GB`, in place of an estimate."""
    walltime: Minutes | None = None
    """What it asks for all its repeats, such as `2h`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("factory", "command")
        self._only_with("factory", "python", "conda")
        if self.python and self.conda:
            raise KeyProblem("python", "and conda exclude each other. Remove one")
        return self

    @property
    def kind(self) -> str:
        """One of spectral, pymks, own (for a user's factory) and command."""
        return COMMAND if self.command else engine_kind(self.factory)

    @property
    def is_own(self) -> bool:
        """Whether it is the user's factory or command."""
        return self.factory not in BUILT_IN


def _saturation(value: object) -> str:
    """Return the one spelling of a number, so that 2 and 2.0 name the same cell."""
    with suppress(ValueError):
        if (number := float(str(value).replace(".inf", "inf"))) >= 0.01:
            return f"{number:g}" if number < 1e5 else "inf"
    raise ValueError(f"must be a number such as 1.1, or inf, not {value!r}")


class Axes(Section):
    """The axes of a sweep, or of an entry of its `exclude`."""

    dataset: Axis[Text] = []
    """A name under `datasets`. A command takes none."""
    stage: Axis[Literal["pca", "fit", "predict", "label"]] = ["fit"]
    """What is timed. `fit`: reading, features and regression. `predict`: reading and predicting the
    training samples. `pca`: PCA of features in memory. `label`: reading and solving."""
    engine: Axis[Text] = ["spectral"]
    """`spectral`, `pymks`, `pymks-lstsq`, or a name under `engines`."""
    samples: Axis[Count] = []
    """How many training samples the timed work handles."""
    samples_per_worker: Axis[Count] = []
    """The samples for each worker, in place of `samples`."""
    chunks: Axis[Count] = []
    """The samples are split into exactly this many, which differ by at most one sample."""
    chunks_per_worker: Axis[Count] = []
    """The chunks for each worker, in place of `chunks`."""
    workers: Axis[Count] = [1]
    """Dask's worker processes, or those of a command, on all nodes together."""
    threads: Axis[Count] = [1]
    """The threads of each worker."""
    device: Axis[Literal["cpu", "gpu"]] = ["cpu"]
    """Where the workers compute."""
    nodes: Axis[Count] = [1]
    """The workers are spread evenly over these. More than one needs a cluster."""
    gpus: Axis[Count] = [1]
    """How many GPUs of each node the workers share."""
    layout: Axis[Literal["rechunked", "stored"]] = ["rechunked"]
    """Read a bit-packed copy in the cell's chunks, or regroup the stored ones on the clock."""
    memory_limit: Axis[Size] = [None]
    """The limit of each worker, such as `2GB`. A cell that passes it is `out_of_memory`."""
    worker_saturation: Axis[Annotated[str, BeforeValidator(_saturation)]] = ["1.1"]
    """How many tasks Dask sends ahead for each thread. `inf` sends all at once."""
    work_stealing: Axis[bool] = [True]
    """Whether idle workers take tasks from busy ones."""
    params: Annotated[dict[Text, Axis[Any]], AfterValidator(checked_params)] = {}
    """Further axes, such as `{trees: [100, 400]}`: a factory's arguments, or keys of `model`."""

    def matches(self, point: Mapping[str, Any]) -> bool:
        """Return whether a cell's axes agree with every key that this entry gives."""
        shares = {f"{n}_per_worker": point[n] / point["workers"] for n in ("samples", "chunks")}
        values = {**point, **shares}
        axes, params = self.model_fields_set - {"params"}, point.get("params") or {}
        return all(values[axis] in getattr(self, axis) for axis in axes) and all(
            name in params and params[name] in allowed for name, allowed in self.params.items()
        )


class Precision(Section):
    """A rule that goes on after `repeats`, up to 1,000. A cell that falls short is flagged."""

    within: Annotated[Number, BeforeValidator(share), Field(gt=0, lt=1)]
    """Stop once the 95 % interval reaches at most this far from the median, such as `5%`."""
    or_after: Annotated[float, BeforeValidator(duration_in_seconds)]
    """Or stop after this much time in repeats, such as `2m`."""


_NOT_FOR_COMMANDS = ["dataset", "stage", "chunks", "chunks_per_worker", "layout", "memory_limit"]
_NOT_FOR_COMMANDS += ["worker_saturation", "work_stealing", "device", "gpus"]


class Sweep(Axes):
    """A list of settings to time. Each combination of them is a cell.

    Every key down to `params` is an axis, and takes one value or a list. A cell that two sweeps
    share runs once, with the most that either asks for in `repeats`, `repeat_until` and `timeout`.
    """

    name: Text | None = None
    """A name for the tables' column `sweeps`."""
    exclude: Annotated[list[Axes], BeforeValidator(listed)] = []
    """Entries of axes and values. A cell that matches all of one entry is left out. No entry with
    `gpus` matches a CPU cell."""
    repeats: Count = 5
    """The timed runs, after a warm-up unless it is a command. Six or more give a 95 % interval."""
    repeat_until: Precision | None = None
    """A rule for further repeats, such as `{within: 5%, or_after: 2m}`."""
    timeout: Seconds = None
    """The limit for the whole cell, start-up included, such as `10m`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(entry.model_fields_set - {"params"} or entry.params for entry in self.exclude):
            raise KeyProblem("exclude", "has an empty entry, which would exclude every cell")
        if self.repeat_until and self.timeout and self.repeat_until.or_after >= self.timeout:
            problem = "must be less than timeout, which would discard the repeats"
            raise KeyProblem("repeat_until.or_after", problem)
        return self

    def check_axes(self, commands: set[str]) -> None:
        """Refuse axes that are missing, or that mean nothing to its engines."""
        if commands.isdisjoint(self.engine):
            if not self.dataset:
                hint = f". For a command, give engine: {' or '.join(sorted(commands))}"
                raise KeyProblem("dataset", f"is missing{hint if commands else ''}")
            self._one_of("samples", "samples_per_worker")
            self._one_of("chunks", "chunks_per_worker")
            return
        if not commands.issuperset(self.engine):
            raise KeyProblem("engine", "has both commands and pipelines. Give each a sweep")
        for key in self._given(*_NOT_FOR_COMMANDS):
            raise KeyProblem(key, "does not apply to a command. Remove it")
        if self.samples_per_worker:
            self._one_of("samples", "samples_per_worker")


_MOST_SAMPLES = 10_000_000
_LONGEST_SIDE = 512  # of a cube; another grid may have as many voxels


def _within_limit(grid: list[int]) -> list[int]:
    if math.prod(grid) > _LONGEST_SIDE**3:
        raise ValueError(f"is {grid}, but a sample can have at most {_LONGEST_SIDE}³ voxels")
    return grid


def _not_local(name: str) -> str:
    if name.lower() == "local":
        raise ValueError("cannot be 'local', which is for runs without a queue")
    return name


READING_KEYS = tuple(ReadOptions.kinds())
Grid = Annotated[list[Count], Field(min_length=2, max_length=3)]
SiteName = Annotated[Text, Field(max_length=40), AfterValidator(_not_local)]
Share = Annotated[Number, Field(ge=0, le=1)]


class Synthesis(Section):
    """Structures that `mkscale.synthesize` makes."""

    samples: Annotated[Count, Field(le=_MOST_SAMPLES)]
    """How many, the holdout included. There may be 10,000,000."""
    shape: Annotated[Grid, AfterValidator(_within_limit)] = [51, 51, 51]
    """A 2-D or 3-D grid of up to 512³ voxels."""
    seed: Index = 0
    """Another seed gives other structures."""
    volume_fraction: Annotated[list[Share], Field(min_length=2, max_length=2)] = [0.25, 0.75]
    """The range of phase 1's share."""
    family: Literal["blobs", "particles", "fibres", "bicontinuous", "shells", "mixed"] = "blobs"
    """The kind of structure."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.volume_fraction[0] > self.volume_fraction[1]:
            raise KeyProblem("volume_fraction", "must give the lower end first")
        return self


# The library declares these keys: the constants of each property, and the options for reading.
_CONSTANTS = {one.name: one for known in PROPERTIES.values() for one in known.constants}


def _section(defaults: Mapping[str, Any]) -> Any:
    """Return a base class with these keys, whose values its subclass has the library check."""
    keys: dict[str, Any] = {key: (Any, default) for key, default in defaults.items()}
    return create_model("Keys", __base__=Section, **keys)


_Constants = _section({key: one.default and list(one.default) for key, one in _CONSTANTS.items()})
_Reading = _section(dict.fromkeys(READING_KEYS))


class Target(_Constants):  # type: ignore[misc, valid-type]
    """What a dataset's model predicts: a solved `property`, an array, or a table's column.

    An infinite tortuosity stops the study, so fit the diffusivity where a sample may have no path.
    """

    property: Annotated[str, AfterValidator(one_of(*PROPERTIES).check)] | None = None
    """What to solve for, with the constants below and the source's `spacing`."""
    axis: Index = 0
    """The grid axis of the target, which for 0 is C11, k11 or tau1."""
    component: Text | None = None
    """A column of `mkscale label`, such as `C44` or `E1`, in place of `axis`. A diagonal entry
    takes one load case, another entry two, and a modulus, ratio or mean all."""
    boundary: Annotated[str, AfterValidator(one_of(*BOUNDARIES).check)] = "auto"
    """The one boundary of the whole dataset."""
    device: Literal["cpu", "gpu"] = "cpu"
    """Where the labels are solved. A sweep's `device` is for its cells."""
    key: Text | None = None
    """An array in `source`, with one number for each sample."""
    table: Location | None = None
    """A CSV, TSV or xlsx file with a row for each sample, or an HDF5, npz or MATLAB file."""
    column: Text | None = None
    """The column or array of `table`."""

    @field_validator(*_CONSTANTS)
    @classmethod
    def _check_constant(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            return None
        try:
            return _CONSTANTS[str(info.field_name)].checked(as_numbers(value))
        except InputError as error:
            raise ValueError(str(KeyProblem.of("", error))) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("property", "key", "table")
        self._only_with("property", *_CONSTANTS, "axis", "component", "boundary", "device")
        self._only_with("table", "column")
        if self.component and self._given("axis"):
            raise KeyProblem("axis", "and component exclude each other. Remove one")
        if self.table and not self.column:
            raise KeyProblem("column", "is missing. Name the table's column of targets")
        if self.property:
            self._check_constants(PROPERTIES[self.property])
        return self

    def _check_constants(self, solved: Property) -> None:
        own = [one.name for one in solved.constants]
        for other in PROPERTIES.values():
            for key in self._given(*(one.name for one in other.constants if one.name not in own)):
                raise KeyProblem(key, f"applies only to the property {other.name}. Remove it")
        for one in solved.constants:
            if (value := getattr(self, one.name)) is None:
                raise KeyProblem(one.name, f"is missing. Give {one.help}")
            if isinstance(value, list) and len(value) < 2:
                raise KeyProblem(one.name, "must list one value for every phase")
        try:
            solved.checked(vars(self))
            solved.checked_boundary(self.boundary)
        except InputError as error:
            raise KeyProblem.of("property", error) from None

    def quantity(self) -> str:
        """Return the name of what is solved for, such as C11."""
        return self.component or PROPERTIES[str(self.property)].diagonal(self.axis + 1)

    def load_cases(self, dims: int) -> list[int]:
        return PROPERTIES[str(self.property)].components(dims)[self.quantity()]


class Dataset(_Reading):  # type: ignore[misc, valid-type]
    """Structures, synthetic or read from a source, and perhaps their target.

    They are stored in one seeded shuffle. A cell trains on the first `samples`, so smaller cells
    hold fair subsets of larger ones, and every cell is scored on the same last samples.
    """

    synthesize: Synthesis | None = None
    """The settings of synthetic structures."""
    source: Location | None = None
    """Or a file, a folder or a pattern, which is read with the options below."""
    target: Target | None = None
    """What to predict. Without it, only stage `pca` runs."""

    @model_validator(mode="before")
    @classmethod
    def _check_reading(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        reading = parse_options(ReadOptions, {key: given.get(key) for key in READING_KEYS})
        return {**given, **reading.as_json()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._one_of("synthesize", "source")
        self._only_with("source", *READING_KEYS)
        if self.synthesize and self.target and self.target.key:
            raise KeyProblem("target.key", "names an array in source, but there is no source")
        return self

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions.of(vars(self))

    @property
    def boundary(self) -> str:
        """The target's boundary, which is "auto" only if the samples have to be seen first."""
        target = self.target
        if target and target.property:
            boundary = PROPERTIES[target.property].checked_boundary(target.boundary)
            return "periodic" if self.synthesize and boundary == "auto" else boundary
        return "auto"

    @property
    def target_keys(self) -> list[str]:
        """The names of the arrays in the source that hold targets, and so not the structures."""
        target = self.target or Target.model_construct()
        in_source = Path(target.table or "").resolve() == Path(self.source or "").resolve()
        name = target.column if in_source else target.key
        return [name] if name else []


Model = Annotated[
    ModelSpec, PlainValidator(partial(parse_options, ModelSpec)), PlainSerializer(asdict)
]


def parse_model(given: Mapping[str, Any]) -> ModelSpec:
    """Read the keys of a `model`, as an engine's or a sweep's params give them."""
    try:
        return parse_options(ModelSpec, given)
    except KeyProblem as problem:
        raise ConfigError(f"{problem.key} {str(problem).removesuffix('.')}.") from None


class Config(Section):
    """A whole study."""

    datasets: dict[Text, Dataset] = {}
    """Names, each with a dataset. Only those that a sweep uses are built."""
    sweeps: Annotated[list[Sweep], Field(min_length=1)]
    """A list of sweeps."""
    results_dir: Location = "results"
    """Give each study its own. It cannot start with `-`, or hold braces or `<words>`."""
    holdout: Annotated[Number, Field(ge=0, lt=1)] = 0.2
    """The share of each dataset that is kept for scoring."""
    model: Model = ModelSpec()
    """The model of mkscale's engines. A change replaces the earlier records, so to compare models,
    sweep its keys under `params`."""
    engines: dict[Text, Engine] = {}
    """Names, each with an engine."""
    trace: bool = True
    """Whether each cell makes an extra run to record its trace."""
    tls: bool = True
    """Without it, anyone who can reach a cell's ports can run code as you."""
    dashboard: bool = False
    """Whether Dask's dashboard is served on loopback, without a password. It needs `bokeh`, and the
    cell's log has the address."""
    gpu_wrapper: Command = []
    """A command to start each GPU worker under, such as a profiler."""
    site: SiteName | None = None
    """What cells are called under a profile with no `site.yaml`. By default, the executor's
    name."""
    user: Any = Field(None, exclude=True)
    """Anything that your own rules need. It is not checked."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if reserved := re.search(r"[{}]|<[a-z]\w*>", self.results_dir):
            problem = f"cannot hold {reserved[0]}, which Snakemake reserves. Choose another name"
            raise KeyProblem("results_dir", problem)
        if self.results_dir.removeprefix("./").startswith("-"):
            raise KeyProblem("results_dir", "would pass for an option. Drop the leading -")
        for name in self.engines:
            if name.lower() in BUILT_IN:
                raise KeyProblem(f"engines.{name}", "is one of mkscale's. Choose another name")
        commands = {name for name, engine in self.engines.items() if engine.command}
        for index, sweep in enumerate(self.sweeps):
            try:
                sweep.check_axes(commands)
            except ValueError as error:
                key = f".{error.key}" if isinstance(error, KeyProblem) else ""
                raise KeyProblem(f"sweeps[{index}]{key}", str(error)) from None
            if sweep.dataset and not self.datasets:
                raise KeyProblem("datasets", "is missing")
        return self
