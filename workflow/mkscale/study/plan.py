"""From a config's sweeps to the cells that they ask for, and which of those can run on a site."""

import itertools
import json
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mkscale.errors import InputError
from mkscale.model.spec import FEATURES, MOST_SURPLUS_TERMS, ModelSpec
from mkscale.study.cells import (
    BUILT_IN,
    COMMAND,
    FITTING,
    NO_MODEL,
    OWN,
    Cell,
    engine_check,
    param_text,
    slug,
    split_factory,
)
from mkscale.study.commands import SIZES, placeholders_in, words_of
from mkscale.study.config import Axes, Config, Engine, Precision, Sweep, parse_model
from mkscale.study.datasets import DatasetInfo
from mkscale.study.layout import Layout
from mkscale.study.provenance import (
    Settings,
    content_hash,
    digest,
    hash_of,
    module_files,
    users_code,
)
from mkscale.study.schema import ConfigError

_MOST_CELLS = 50_000  # a dry run of as many takes minutes and gigabytes
_KEYS_OF_PYMKS = {"n_components", "degree", "correlations", "periodic", "cutoff"}
_PCAS = ("randomized", "incremental")  # of pymks-lstsq, whose default is the first
# A cell that is skipped for its model has a reason that starts like this, also in stored files.
MODEL_REASONS = ("engine pymks has ", "stage pca has nothing to time")


@dataclass
class Request:
    """A cell with its engine and model, and the most that any of its sweeps asks of it."""

    cell: Cell
    engine: Engine
    model: ModelSpec  # A user's engine has none of its own, and so has the config's.
    config_model: ModelSpec
    values: dict[str, Any]  # of every param that the engine gets
    repeats: int
    repeat_until: Precision | None
    timeout: float | None
    sweeps: list[str]

    @property
    def has_our_model(self) -> bool:
        return self.cell.stage in FITTING and not self.engine.is_own

    @property
    def has_pca(self) -> bool:
        return self.has_our_model and self.model.has_pca

    @property
    def model_settings(self) -> dict[str, Any]:
        """What the cell makes its work from, and its record holds as `model`."""
        if self.has_our_model:
            return self.values
        name = OWN if self.cell.stage in FITTING else NO_MODEL
        made_by = {"factory": self.engine.command or self.engine.factory, "params": self.values}
        return {"features": name, "regressor": name, **made_by}

    @property
    def words(self) -> list[str]:
        """The engine's command, with the cell's values."""
        return words_of(self.engine.command, vars(self.cell) | self.values)

    @cached_property
    def reference(self) -> ModelSpec:
        """The model of the cell's reference: its own statistics, and the config's baseline."""
        if not self.has_pca:
            return replace(self.config_model, features="response")
        own = {k: v for k, v in vars(self.model).items() if k in FEATURES["two_point"]}
        return replace(self.config_model, features="two_point", **own)

    @cached_property
    def variant(self) -> str:
        """The ending of the reference's name, which is empty for the config's own model."""
        is_usual = self.reference == self.config_model
        shaping = {key: value for key, value in vars(self.reference).items() if key != "boundary"}
        return "" if is_usual else f"_{digest(shaping)[:8]}"

    def include(self, other: "Request") -> None:
        """Take in another sweep's request for the same cell."""
        self.repeats = max(self.repeats, other.repeats)
        if aims := [aim for aim in (self.repeat_until, other.repeat_until) if aim]:
            self.repeat_until = Precision(
                within=min(aim.within for aim in aims), or_after=max(aim.or_after for aim in aims)
            )
        # A sweep without a timeout wins.
        self.timeout = self.timeout and other.timeout and max(self.timeout, other.timeout)
        self.sweeps += other.sweeps


class Plan:
    """A study's `requests` on one site, by name: the `cells` that can run, and the `skipped`.

    `obstacle` says why the site cannot run a cell.
    """

    def __init__(
        self,
        config: Config,
        layout: Layout,
        datasets: Mapping[str, DatasetInfo],
        site: str,
        obstacle: Callable[[Cell], str | None],
    ) -> None:
        self.config, self.layout, self.datasets, self.site = config, layout, datasets, site
        self.requests = _requests(config, datasets, site)
        reasons = {
            name: self.why_impossible(request) or obstacle(request.cell)
            for name, request in self.requests.items()
        }
        self.cells = [name for name, reason in reasons.items() if not reason]
        self.skipped = {name: reason for name, reason in reasons.items() if reason}
        engines = defaultdict(list)
        for request in self.requests.values():
            engines[request.cell.engine].append(request)
        self.engine_settings = {name: _made_with(name, own) for name, own in engines.items()}
        running = {self.requests[name].cell.engine for name in self.cells} - set(BUILT_IN)
        self.engine_checks = {engine_check(site, name): name for name in engines if name in running}
        self.has_pca = any(request.has_pca for request in self.requests.values())
        self.has_pymks = any(self.requests[name].engine.kind == "pymks" for name in self.cells)
        self._by_slug = {slug(name): info for name, info in datasets.items()}
        fewest = self._fewest_samples()
        self._notes = [note for model in fewest for note in _check_model(model, fewest[model])]

    def request(self, cell: str) -> Request:
        """Return the request of a cell that can run, or refuse its name."""
        if cell in self.skipped:
            raise InputError(f"Cell {cell} is skipped: {self.skipped[cell]}.")
        if cell not in self.requests:
            raise not_in_study(f"Cell {cell}")
        return self.requests[cell]

    def dataset(self, name_in_paths: str) -> DatasetInfo:
        if name_in_paths not in self._by_slug:
            raise not_in_study(f"Dataset {name_in_paths}")
        return self._by_slug[name_in_paths]

    def reference_model(self, variant: str) -> ModelSpec:
        if variant not in self._references:
            raise not_in_study(f"Reference {variant}")
        return self._references[variant]

    def params_of(self, request: Request) -> dict[str, str]:
        """Return a cell's text in the tables for each swept param that its engine has."""
        swept = (name for sweep in self.config.sweeps for name in sweep.params)
        return {name: param_text(request.values[name]) for name in swept if name in request.values}

    def checks_of(self, cell: Cell) -> list[str]:
        """Return the checks that a cell waits for. A wrong engine stops every cell."""
        own = [cell.check] if cell.check else []
        return [*own, *self.engine_checks] if cell.site == self.site else own

    def why_impossible(self, request: Request) -> str | None:
        """Say why no machine could run the cell, or return None."""
        cell, engine, model = request.cell, request.engine, request.model
        gpus = cell.gpus * cell.nodes
        if cell.chunks > cell.samples:
            return f"{cell.samples} samples cannot fill {cell.chunks} chunks"
        if cell.nodes > cell.workers:
            return f"{cell.nodes} nodes need at least {cell.nodes} workers"
        if gpus > cell.workers:
            return f"{gpus} GPUs need at least {gpus} workers"
        if gpus and engine.factory != "spectral":
            return f"engine {cell.engine} runs only on CPUs"
        if engine.command:
            return None
        target = self.datasets[cell.dataset].settings.target
        if cell.stage == "label":
            if engine.kind != "spectral" or cell.params:
                return "stage label times mkscale's solvers, with no other engine and no params"
            is_solved = target and target.property
            return None if is_solved else "stage label needs a target with a property to solve for"
        if engine.kind == "pymks":
            lacking = set(model.changed) - _KEYS_OF_PYMKS - set(model.unused)
            if lacking & {"features", "regressor"}:
                return "engine pymks has only two_point features with the polynomial regressor"
            if lacking:
                return f"engine pymks has no model.{min(lacking)}"
        if cell.stage == "pca" and engine.is_own:
            return f"engine {cell.engine} has only the stages fit and predict"
        if cell.stage == "pca" and not model.has_pca:
            return f"stage pca has nothing to time, since {model.features} features need no PCA"
        if cell.stage != "pca" and not target:
            return f"stage {cell.stage} needs a target, and the dataset has none"
        return None

    def warnings(self) -> Iterator[str]:
        yield from (doubt for info in self.datasets.values() for doubt in info.doubts)
        if self.site != "local" and self.config.site not in (None, self.site):
            yield f"site.yaml names the site {self.site}, so the config's site does not."
        yield from dict.fromkeys(self._notes)

    @cached_property
    def smaller_cells(self) -> dict[str, list[Request]]:
        """The cells from which each cell of a user's factory learns what to ask a queue for.

        They are the most similar cell of each of the next two smaller sizes.
        """
        by_work: dict[str, dict[int, list[Request]]] = defaultdict(lambda: defaultdict(list))
        for request in (self.requests[name] for name in self.cells):
            engine, cell = request.engine, request.cell
            if engine.kind == OWN and not (engine.memory and engine.walltime):
                work = json.dumps([cell.dataset, cell.stage, cell.engine, cell.params])
                by_work[work][cell.samples].append(request)
        found = {}
        for by_size in by_work.values():
            groups = [by_size[size] for size in sorted(by_size, reverse=True)]
            for index, group in enumerate(groups):
                for cell in (request.cell for request in group):
                    smaller = groups[index + 1 : index + 3]
                    found[cell.name] = [_most_similar(cell, others) for others in smaller]
        return found

    @cached_property
    def _references(self) -> dict[str, ModelSpec]:
        variants = {request.variant: request.reference for request in self.requests.values()}
        return {"": self.config.model} | variants

    def _fewest_samples(self) -> dict[ModelSpec, float]:
        """Return the fewest samples that each built-in model's regressor gets, or infinity."""
        fewest: dict[ModelSpec, float] = {}
        for name, request in self.requests.items():
            if request.has_our_model:
                so_far = fewest.setdefault(request.model, math.inf)
                if name not in self.skipped and self.datasets[request.cell.dataset].settings.target:
                    fewest[request.model] = min(so_far, request.cell.samples)
        return fewest


def not_in_study(what: str) -> InputError:
    return InputError(f"{what} is not part of this study. A dry run (-n) lists what is.")


def conda_file(engine: Engine) -> Path | None:
    """Return the file of an engine's conda environment, unless it has none or names one."""
    is_file = engine.conda and engine.conda.endswith((".yaml", ".yml"))
    return Path(str(engine.conda)).absolute() if is_file else None


def _requests(config: Config, datasets: Mapping[str, DatasetInfo], site: str) -> dict[str, Request]:
    """Expand and check the sweeps. Return each cell's request, by the cell's name."""
    count = sum(
        math.prod(map(len, [*_axes(sweep).values(), *sweep.params.values()]))
        for sweep in config.sweeps
    )
    if count > _MOST_CELLS:
        raise ConfigError(
            f"sweeps make {count:,} cells, but a study can have {_MOST_CELLS:,}. "
            "Give their axes fewer values."
        )
    requests: dict[str, Request] = {}
    for index, sweep in enumerate(config.sweeps):
        key = f"sweeps[{index}]"
        every = [_request_at(point, sweep, key, config, site) for point in _points(sweep)]
        for request in every:
            if request.engine.command:
                _check_placeholders(request, key)
            else:
                _check_statistics(request, sweep, key, datasets[request.cell.dataset])
        for name, request in _not_excluded(every, sweep, key, config).items():
            samples_key = f"{key}.samples" if sweep.samples else f"{key}.samples_per_worker"
            if request.cell.dataset:
                _check_samples(request, samples_key, datasets[request.cell.dataset])
            if requests.setdefault(name, request) is not request:
                requests[name].include(request)
    _check_sizes(requests.values())
    return requests


def _axes(sweep: Sweep) -> dict[str, list[Any]]:
    """Return the values of each axis that a sweep has, but for its params."""
    names = (name for name in Axes.model_fields if name != "params")
    return {name: values for name in names if (values := getattr(sweep, name))}


def _points(sweep: Sweep) -> Iterator[dict[str, Any]]:
    """Yield each combination of a sweep's values, as the fields of a cell."""
    combinations = itertools.product(*sweep.params.values())
    params = [dict(zip(sweep.params, values, strict=True)) for values in combinations]
    # The tables list the cells in this order.
    first = {"dataset": sweep.dataset, "stage": sweep.stage, "engine": sweep.engine}
    axes: dict[str, Any] = {**first, "params": params, **_axes(sweep)}
    if not sweep.dataset:  # It is of commands.
        axes |= {"dataset": [""], "stage": [COMMAND], "chunks": [0]}
        if not (sweep.samples or sweep.samples_per_worker):
            axes["samples"] = [1]
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        for name in ("samples", "chunks"):
            if name not in point:
                point[name] = point.pop(f"{name}_per_worker") * point["workers"]
        if point["device"] == "cpu":
            point["gpus"] = 0
        yield point


def _request_at(
    point: dict[str, Any], sweep: Sweep, key: str, config: Config, site: str
) -> Request:
    """Return the request for one of a sweep's points. `key` names the sweep in errors."""
    name, params = point["engine"], point["params"]
    engine, model = _engine_named(name, config, key), config.model
    if engine.is_own:
        usual, values = engine.params, engine.params | params
    else:
        more = {"pca": _PCAS[0]} if engine.factory == "pymks-lstsq" else {}
        base, usual = _model_with(model, more, engine.params, f"engines.{name}", name)
        more = {param: usual[param] for param in more}
        model, values = _model_with(base, more, params, key, name)
    changed = {
        param: values[param]
        for param in sorted(params)
        if param not in usual or json.dumps(usual[param]) != json.dumps(values[param])
    }
    if point["stage"] == "label":
        values = {}
    elif not (engine.is_own or model.has_pca) and model.boundary == "auto":
        # Response features describe what was solved.
        dataset = config.datasets.get(point["dataset"])
        values["boundary"] = dataset.boundary if dataset else "auto"
    cell = replace(Cell(**point), site=site, params=changed or None)
    asked = sweep.repeats, sweep.repeat_until, sweep.timeout, [sweep.name or key]
    return Request(cell, engine, model, config.model, values, *asked)


def _engine_named(name: str, config: Config, key: str) -> Engine:
    if name in BUILT_IN:
        return Engine(factory=name)
    if name not in config.engines:
        known = ", ".join([*BUILT_IN, *config.engines])
        raise ConfigError(
            f"{key}.engine names '{name}', but the engines are {known}. Add it under engines."
        )
    return config.engines[name]


def _model_with(
    model: ModelSpec, more: Mapping[str, Any], params: Mapping[str, Any], key: str, engine: str
) -> tuple[ModelSpec, dict[str, Any]]:
    """Return the model with these params, and the values of its keys and of the `more`."""
    for param in params:
        if param not in (known := {**vars(model), **more}):
            raise ConfigError(
                f"{key}.params.{param} is no key of model, and engine {engine} takes only "
                f"{', '.join(known)}. Give another engine's params a sweep of its own."
            )
    if (pca := params.get("pca", _PCAS[0])) not in _PCAS:
        raise ConfigError(f"{key}.params.pca is {pca!r}, but should be {' or '.join(_PCAS)}.")
    of_model = {param: value for param, value in params.items() if param not in more}
    try:
        model = parse_model({**vars(model), **of_model}) if of_model else model
    except ConfigError as error:
        lines = [f"{key}.params.{line}" for line in str(error).splitlines()]
        raise ConfigError("\n".join(lines)) from None
    others = {param: params.get(param, value) for param, value in more.items()}
    return model, json.loads(json.dumps(vars(model))) | others


def _not_excluded(
    requests: list[Request], sweep: Sweep, key: str, config: Config
) -> dict[str, Request]:
    known = {name for request in requests for name in request.values}
    for entry in sweep.exclude:
        for name in entry.engine:
            _engine_named(name, config, f"{key}.exclude")
        for name in entry.params.keys() - known:
            raise ConfigError(f"{key}.exclude names the param {name}, which the sweep lacks.")
    kept = {}
    for request in requests:
        axes = vars(request.cell) | {"params": request.values}
        if not any(entry.matches(axes) for entry in sweep.exclude):
            kept[request.cell.name] = request
    if not kept:
        raise ConfigError(f"{key}.exclude leaves no cell. Remove an entry, or the sweep.")
    return kept


def _check_placeholders(request: Request, key: str) -> None:
    """Refuse a command's placeholder that has no value, and a value that it would never get."""
    command = f"engines.{request.cell.engine}.command"
    used, params = placeholders_in(request.engine.command), set(request.values)
    for name in params.intersection(SIZES):
        raise ConfigError(f"{key} has a param {name}, which is an axis. Move it out of params.")
    for name in used - params - set(SIZES):
        given = ", ".join([*SIZES, *sorted(params)])
        raise ConfigError(
            f"{command} has {{{name}}}, but {key} gives only {given}. "
            "Correct it, or add it under params."
        )
    for name in params - used:
        raise ConfigError(f"{key} gives {name}, but {command} has no {{{name}}}. Add it there.")


def _check_sizes(requests: Iterable[Request]) -> None:
    """Refuse a command that would time the same work under several sizes."""
    first: dict[str, Cell] = {}
    for request in (request for request in requests if request.engine.command):
        cell, used = request.cell, placeholders_in(request.engine.command)
        for name in {"samples", "workers"} - used:
            if getattr(cell, name) != getattr(first.setdefault(cell.engine, cell), name):
                raise ConfigError(
                    f"engines.{cell.engine}.command has no {{{name}}}, but the sweeps give it "
                    "several. Add it there."
                )


def _check_statistics(request: Request, sweep: Sweep, key: str, info: DatasetInfo) -> None:
    """Refuse two-point statistics that the dataset cannot give, naming where they were set."""

    def key_of(name: str) -> str:
        owner = key if name in sweep.params else f"engines.{request.cell.engine}"
        is_param = name in sweep.params or name in request.engine.params
        return f"{owner}.params.{name}" if is_param else f"model.{name}"

    if not request.has_pca:
        return
    model, largest = request.model, (min(info.grid) - 1) // 2
    if model.cutoff is not None and model.cutoff > largest:
        raise ConfigError(
            f"{key_of('cutoff')} is {model.cutoff}, but the largest cutoff for dataset "
            f"'{info.name}' with the grid {list(info.grid)} is {largest}."
        )
    if model.n_components > info.voxels * len(model.correlations):
        raise ConfigError(
            f"{key_of('n_components')} is {model.n_components}, more than the statistics that the "
            f"grid {list(info.grid)} of dataset '{info.name}' has."
        )
    highest = max(map(max, model.correlations))
    if info.phases and highest >= info.phases:
        raise ConfigError(
            f"{key_of('correlations')} names phase {highest}, but dataset '{info.name}' has only "
            f"the phases 0 to {info.phases - 1}."
        )


def _check_samples(request: Request, key: str, info: DatasetInfo) -> None:
    cell, components = request.cell, request.model.n_components
    if cell.samples > info.training:
        raise ConfigError(
            f"{key} asks for {cell.samples}, but dataset '{cell.dataset}' has "
            f"{info.training} after the holdout."
        )
    if request.has_pca and cell.samples <= components:
        is_param = "n_components" in (cell.params or {}) | request.engine.params
        raise ConfigError(
            f"{key} asks for {cell.samples}, but {'params' if is_param else 'model'}.n_components "
            f"of {components} needs at least {components + 1}."
        )
    if cell.samples < 2 and cell.stage in FITTING:
        raise ConfigError(f"{key} asks for {cell.samples}, but a fit needs at least 2.")


def _check_model(model: ModelSpec, fewest_samples: float) -> Iterator[str]:
    """Refuse a model with far more terms than samples, and yield the warnings about any other."""
    if model.terms > max(fewest_samples, MOST_SURPLUS_TERMS):
        raise ConfigError(
            f"model.n_components of {model.n_components} and model.degree of {model.degree} make "
            f"over {MOST_SURPLUS_TERMS:,} terms, but some cells have only {fewest_samples} "
            "samples. Lower either, or add samples."
        )
    if model.terms > fewest_samples:
        yield (
            f"{model.n_components} components at degree {model.degree} make {model.terms} terms, "
            f"but some cells have only {fewest_samples} samples, so their fit is not determined."
        )
    if unused := [key for key in model.changed if key in model.unused]:
        note = (
            f"With features {model.features} and regressor {model.regressor}, the model has no "
            f"use for {' or '.join(f'model.{key}' for key in unused)}."
        )
        baseline = "The volume fraction's R² still follows the degree."
        yield f"{note} {baseline}" if "degree" in unused else note


def _most_similar(cell: Cell, others: list[Request]) -> Request:
    def distance(other: Request) -> list[float]:
        sizes = ("nodes", "workers", "threads", "chunks")
        return [abs(math.log(getattr(other.cell, name) / getattr(cell, name))) for name in sizes]

    return min(others, key=distance)


def _made_with(name: str, requests: list[Request]) -> Settings:
    """Return what shapes an engine's results besides its params: its Python and a user's files."""
    engine, hashes = requests[0].engine, {}
    words = {word for request in requests for word in request.words} if engine.command else set()
    for word in words:
        # Any other file that a command names may be its output.
        is_program = word.endswith((".py", ".sh")) or os.access(word, os.X_OK)
        if is_program and os.path.isfile(word):  # noqa: PTH113 (Path raises for a long word)
            hashes[Path(word)] = content_hash([Path(word)])
    if (factory := split_factory(engine.factory)) and factory.is_file:
        hashes = users_code([_existing(f"engines.{name}.factory", Path(factory.place))])
    elif factory:  # A module that is not found here may still be in the engine's own environment.
        for folder in ["", *sys.path]:
            if found := list(module_files(factory.place, Path(folder).absolute())):
                hashes = users_code(found)
                break
    if file := conda_file(engine):
        _existing(f"engines.{name}.conda", Path(str(engine.conda)))
        hashes[file] = digest(hash_of(str(file)))
    files = {os.path.relpath(file): content for file, content in hashes.items()}
    return {"python": engine.python, "conda": engine.conda, "files": dict(sorted(files.items()))}


def _existing(key: str, path: Path) -> Path:
    if not path.is_file():
        raise ConfigError(f"{key} names {path}, which is not a file. Paths start in {Path.cwd()}.")
    return path.absolute()
