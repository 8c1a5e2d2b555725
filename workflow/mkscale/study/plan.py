"""Which of a study's cells run on a site, and why the others do not."""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mkscale.errors import InputError
from mkscale.model.spec import MOST_SURPLUS_TERMS, unused_settings
from mkscale.study.axes import BUILT_IN, OWN, Cell, engine_check, param_text, slug
from mkscale.study.config import Axes, Config, Engine, Model, Precision, Sweep
from mkscale.study.datasets import DatasetInfo, check_statistics
from mkscale.study.engine_files import engine_settings
from mkscale.study.layout import Layout
from mkscale.study.provenance import digest
from mkscale.study.schema import ConfigError

# What a cell times: an engine, with the values of its params.


_OF_PCA = {"n_components", "correlations", "periodic", "cutoff"}


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    model: Model  # A user's factory has none of its own, and so has the config's.
    usual: Model  # the config's
    values: dict[str, Any]  # of every param that the config gives it
    changed: dict[str, Any]  # those that a sweep has moved from the engine's values

    @property
    def has_pca(self) -> bool:
        return not self.engine.is_own and self.model.has_pca

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What a cell makes its model from, and its record holds as `model`."""
        if not self.engine.is_own:
            return self.model.model_dump()
        made_by = {"factory": self.engine.factory, "params": self.values}
        return {"features": OWN, "regressor": OWN, **made_by}

    @cached_property
    def reference(self) -> Model:
        """All that share their statistics share a reference, and all have the same baseline."""
        if not self.has_pca:
            return self.usual.model_copy(update={"features": "response"})
        statistics = self.model.model_dump(include=_OF_PCA)
        return self.usual.model_copy(update={"features": "two_point", **statistics})

    @cached_property
    def variant(self) -> str:
        """The ending of its reference's name. That of the config's own model has none."""
        settings = self.reference.model_dump()
        return "" if settings == self.usual.model_dump() else f"_{digest(settings)[:8]}"


def engine_named(name: str, config: Config, key: str) -> Engine:
    if name in BUILT_IN:
        return Engine(factory=name)
    if name not in config.engines:
        known = ", ".join([*BUILT_IN, *config.engines])
        raise ConfigError(
            f"{key}.engine names '{name}', but the engines are {known}. Add it under engines."
        )
    return config.engines[name]


def pipeline_of(name: str, params: Mapping[str, Any], config: Config, key: str) -> Pipeline:
    """`params` has a value for each of the further axes of the sweep at `key`."""
    engine = engine_named(name, config, key)
    if engine.is_own:
        model, usual, values = config.model, engine.params, {**engine.params, **params}
    else:
        base = _model_with(config.model, engine.params, f"engines.{name}", name)
        model = _model_with(base, params, key, name)
        usual, values = _plain(base), _plain(model)
    changed = {
        param: values[param]
        for param in sorted(params)
        if param not in usual or json.dumps(usual[param]) != json.dumps(values[param])
    }
    return Pipeline(engine, model, config.model, values, changed)


def _model_with(model: Model, params: Mapping[str, Any], key: str, engine: str) -> Model:
    for param in params:
        if param not in Model.model_fields:
            raise ConfigError(
                f"{key}.params.{param} is no key of model, and engine {engine} takes only those: "
                f"{', '.join(Model.model_fields)}. Give another engine's params a sweep of its own."
            )
    try:
        return Model.parse({**vars(model), **params})
    except ConfigError as error:
        lines = [f"{key}.params.{line}" for line in str(error).splitlines()]
        raise ConfigError("\n".join(lines)) from None


def _plain(model: Model) -> dict[str, Any]:
    """Every key, with values as JSON holds them."""
    return json.loads(json.dumps(vars(model)))


_MOST_CELLS = 50_000  # a dry run of as many takes minutes and gigabytes
# The roster knows these two in stored files by their words.
ONLY_CLASSIC = "engine pymks has only two_point features with the polynomial regressor"
NO_PCA = "stage pca has nothing to time, since response features need no PCA"


@dataclass
class Request:
    """A cell, with the most that any of its sweeps asks of it."""

    cell: Cell
    pipeline: Pipeline
    repeats: int
    repeat_until: Precision | None
    timeout: float | None
    sweeps: list[str] = field(default_factory=list)

    def include(self, sweep: Sweep, name: str) -> None:
        self.repeats = max(self.repeats, sweep.repeats)
        if aims := [aim for aim in (self.repeat_until, sweep.repeat_until) if aim]:
            self.repeat_until = Precision(
                within=min(aim.within for aim in aims), or_after=max(aim.or_after for aim in aims)
            )
        if self.timeout is not None:
            self.timeout = sweep.timeout and max(self.timeout, sweep.timeout)
        self.sweeps.append(name)


def requested_cells(
    config: Config, datasets: Mapping[str, DatasetInfo], site: str
) -> dict[str, Request]:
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
        pipelines = list(_pipelines(sweep, key, config, datasets))
        cells = {cell.name: (cell, pipeline) for cell, pipeline in _cells(sweep, pipelines, site)}
        if not cells:
            raise ConfigError(f"{key}.exclude leaves no cell. Remove an entry, or the sweep.")
        for name, (cell, pipeline) in cells.items():
            samples_key = f"{key}.samples" + ("" if sweep.samples else "_per_worker")
            _check_samples(samples_key, cell, datasets[cell.dataset], pipeline)
            new = Request(cell, pipeline, sweep.repeats, sweep.repeat_until, sweep.timeout)
            requests.setdefault(name, new).include(sweep, sweep.name or key)
    return requests


def _axes(sweep: Sweep) -> dict[str, list[Any]]:
    axes = [axis for axis in Axes.model_fields if axis != "params"]
    return {axis: getattr(sweep, axis) for axis in axes if getattr(sweep, axis)}


def _pipelines(
    sweep: Sweep, key: str, config: Config, datasets: Mapping[str, DatasetInfo]
) -> Iterator[tuple[str, Pipeline]]:
    """Each with its engine's name."""
    known: set[str] = set()
    for name, values in itertools.product(sweep.engine, itertools.product(*sweep.params.values())):
        pipeline = pipeline_of(name, dict(zip(sweep.params, values, strict=True)), config, key)
        keys = dict.fromkeys(pipeline.engine.params, f"engines.{name}.params")
        keys |= dict.fromkeys(sweep.params, f"{key}.params")
        for dataset in sweep.dataset if pipeline.has_pca else []:
            check_statistics(datasets[dataset], pipeline.model, keys)
        known |= pipeline.values.keys()
        yield name, pipeline
    for entry in sweep.exclude:
        for name in entry.engine:
            engine_named(name, config, f"{key}.exclude")
        for name in entry.params.keys() - known:
            raise ConfigError(f"{key}.exclude names the param {name}, which the sweep lacks.")


def _cells(
    sweep: Sweep, pipelines: list[tuple[str, Pipeline]], site: str
) -> Iterator[tuple[Cell, Pipeline]]:
    axes = _axes(sweep) | {"engine": pipelines}
    for values in itertools.product(*axes.values()):
        point: dict[str, Any] = dict(zip(axes, values, strict=True))
        point["engine"], pipeline = point["engine"]
        for axis in ("samples", "chunks"):
            if axis not in point:
                point[axis] = point[f"{axis}_per_worker"] * point["workers"]
                del point[f"{axis}_per_worker"]
        if point["device"] == "cpu":
            point["gpus"] = 0
        if any(entry.matches(point | {"params": pipeline.values}) for entry in sweep.exclude):
            continue
        yield Cell(**point, site=site, params=pipeline.changed or None), pipeline


def why_impossible(request: Request, dataset: DatasetInfo) -> str | None:
    """Why no machine could run the cell."""
    cell, engine, model = request.cell, request.pipeline.engine, request.pipeline.model
    gpus = cell.gpus * cell.nodes
    if cell.chunks > cell.samples:
        return f"{cell.samples} samples cannot fill {cell.chunks} chunks"
    if cell.nodes > cell.workers:
        return f"{cell.nodes} nodes need at least {cell.nodes} workers"
    if gpus > cell.workers:
        return f"{gpus} GPUs need at least {gpus} workers"
    if gpus and engine.factory != "spectral":
        return f"engine {cell.engine} runs only on CPUs"
    if engine.factory == "pymks" and not (model.has_pca and model.is_polynomial):
        return ONLY_CLASSIC
    if cell.stage == "pca" and engine.is_own:
        return f"engine {cell.engine} has only the stages fit and predict"
    if cell.stage == "pca" and not model.has_pca:
        return NO_PCA
    if cell.stage != "pca" and not dataset.settings.target:
        return f"stage {cell.stage} needs a target, and the dataset has none"
    return None


def _check_samples(key: str, cell: Cell, dataset: DatasetInfo, pipeline: Pipeline) -> None:
    if cell.samples > dataset.training:
        raise ConfigError(
            f"{key} asks for {cell.samples}, but dataset '{cell.dataset}' has "
            f"{dataset.training} after the holdout."
        )
    if pipeline.has_pca and cell.samples <= (components := pipeline.model.n_components):
        owner = "params" if "n_components" in pipeline.changed | pipeline.engine.params else "model"
        raise ConfigError(
            f"{key} asks for {cell.samples}, but {owner}.n_components of {components} needs at "
            f"least {components + 1}."
        )
    if cell.samples < 2:
        raise ConfigError(f"{key} asks for {cell.samples}, but a fit needs at least 2.")


def teachers(requests: Iterable[Request]) -> dict[str, list[Request]]:
    """For each cell that must learn, its likest cell of each of the next two smaller sizes."""
    kinds: dict[str, dict[int, list[Request]]] = defaultdict(lambda: defaultdict(list))
    for request in requests:
        engine, cell = request.pipeline.engine, request.cell
        if engine.is_own and not (engine.memory and engine.walltime):
            work = Cell(cell.dataset, cell.stage, cell.engine, 0, 0, 0, params=cell.params)
            kinds[work.name][cell.samples].append(request)
    found = {}
    for by_size in kinds.values():
        groups = [by_size[size] for size in sorted(by_size, reverse=True)]
        for index, group in enumerate(groups):
            for request in group:
                smaller = groups[index + 1 : index + 3]
                found[request.cell.name] = [_likest(request.cell, others) for others in smaller]
    return found


def _likest(cell: Cell, others: list[Request]) -> Request:
    def distance(other: Request) -> tuple[float, ...]:
        sizes = ("nodes", "workers", "threads", "chunks")
        return tuple(abs(math.log(getattr(other.cell, n) / getattr(cell, n))) for n in sizes)

    return min(others, key=distance)


# What planning says of the config's `model`.


def check_terms(model: Model, fewest_samples: int | None) -> None:
    if _is_undetermined(model, fewest_samples) and model.terms > MOST_SURPLUS_TERMS:
        raise ConfigError(
            f"model.n_components of {model.n_components} and model.degree of {model.degree} make "
            f"over {MOST_SURPLUS_TERMS:,} terms, but some cells have only {fewest_samples} "
            "samples. Lower either, or add samples."
        )


def notes_on(model: Model, fewest_samples: int | None) -> Iterator[str]:
    """`fewest_samples` are those of the smallest cell that fits a regressor, if any does."""
    if _is_undetermined(model, fewest_samples):
        yield (
            f"{model.n_components} components at degree {model.degree} make {model.terms} terms, "
            f"but some cells have only {fewest_samples} samples, so their fit is not determined."
        )
    without_effect = unused_settings(model.features, model.regressor)
    if unused := [key for key in model.changed if key in without_effect]:
        baseline = (
            " The volume fraction's R² still follows the degree." if "degree" in unused else ""
        )
        yield (
            f"With features {model.features} and regressor {model.regressor}, the model has no "
            f"use for {' or '.join(f'model.{key}' for key in unused)}.{baseline}"
        )


def _is_undetermined(model: Model, samples: int | None) -> bool:
    return model.is_polynomial and samples is not None and model.terms > samples


class Plan:
    def __init__(
        self,
        config: Config,
        layout: Layout,
        datasets: Mapping[str, DatasetInfo],
        site: str,
        obstacle: Callable[[Cell], str | None],
    ) -> None:
        """`obstacle` says why the site cannot run a cell."""
        self.config, self.layout, self.datasets, self.site = config, layout, datasets, site
        self.requests = requested_cells(config, datasets, site)
        reasons = {
            name: why_impossible(request, datasets[request.cell.dataset]) or obstacle(request.cell)
            for name, request in self.requests.items()
        }
        self.cells = [name for name, reason in reasons.items() if not reason]
        self.skipped = {name: reason for name, reason in reasons.items() if reason}
        self._by_slug = {slug(name): info for name, info in datasets.items()}
        used = dict.fromkeys(request.cell.engine for request in self.requests.values())
        self.engine_settings = {
            name: engine_settings(name, config.engines[name])
            for name in used
            if name in config.engines
        }
        running = {self.requests[name].cell.engine for name in self.cells}
        self.engine_checks = {
            engine_check(site, name): name for name in self.engine_settings if name in running
        }
        self._params = _param_axes(config)
        for model, fewest_samples in self._models():
            check_terms(model, fewest_samples)

    @cached_property
    def has_pca(self) -> bool:
        return any(request.pipeline.has_pca for request in self.requests.values())

    @cached_property
    def teachers(self) -> dict[str, list[Request]]:
        """The smaller cells from which each cell of a user's factory learns what to ask for."""
        return teachers(self.requests[name] for name in self.cells)

    def params_of(self, request: Request) -> dict[str, str]:
        """Its value on each axis under `params` of any sweep, where its engine has one."""
        values = request.pipeline.values
        return {name: param_text(values[name]) for name in self._params if name in values}

    def checks_of(self, cell: Cell) -> list[str]:
        """A wrong engine stops every cell, as a wrong key of the config does."""
        engines = self.engine_checks if cell.site == self.site else []
        return [*filter(None, [cell.check]), *engines]

    def reference_model(self, variant: str) -> Model:
        if variant not in self._reference_models:
            raise not_in_study(f"Reference {variant}")
        return self._reference_models[variant]

    @cached_property
    def _reference_models(self) -> dict[str, Model]:
        pipelines = (request.pipeline for request in self.requests.values())
        return {"": self.config.model} | {one.variant: one.reference for one in pipelines}

    def request(self, cell: str) -> Request:
        if cell in self.skipped:
            raise InputError(f"Cell {cell} is skipped: {self.skipped[cell]}.")
        if cell not in self.requests:
            raise not_in_study(f"Cell {cell}")
        return self.requests[cell]

    def dataset(self, name_in_paths: str) -> DatasetInfo:
        if name_in_paths not in self._by_slug:
            raise not_in_study(f"Dataset {name_in_paths}")
        return self._by_slug[name_in_paths]

    def warnings(self) -> Iterator[str]:
        yield from (doubt for info in self.datasets.values() for doubt in info.doubts)
        if self.site != "local" and self.config.site not in (None, self.site):
            yield f"site.yaml names the site {self.site}, so the config's site does not."
        notes = (note for model, fewest in self._models() for note in notes_on(model, fewest))
        yield from dict.fromkeys(notes)

    def skipping(self, kept: list[str]) -> Iterator[str]:
        """A warning of the skipped cells, but for those whose earlier record is `kept`."""
        reasons = Counter(reason for name, reason in self.skipped.items() if name not in kept)
        if reasons:
            lines = [f"  {count} × {reason}" for reason, count in reasons.items()]
            yield "\n".join(
                [f"{reasons.total()} of {len(self.requests)} cells are skipped:", *lines]
            )

    def _models(self) -> list[tuple[Model, int | None]]:
        """Each model of mkscale's engines, with the fewest samples that a regressor of it gets."""
        models: dict[str, Model] = {}
        fitted: dict[str, list[int]] = defaultdict(list)
        for name, request in self.requests.items():
            cell, pipeline = request.cell, request.pipeline
            if not pipeline.engine.is_own:
                models[key := str(pipeline.settings)] = pipeline.model
                if name not in self.skipped and self.datasets[cell.dataset].settings.target:
                    fitted[key].append(cell.samples)
        return [(model, min(fitted[key], default=None)) for key, model in models.items()]


def _param_axes(config: Config) -> list[str]:
    return list(dict.fromkeys(name for sweep in config.sweeps for name in sweep.params))


def not_in_study(what: str) -> InputError:
    return InputError(f"{what} is not part of this study. A dry run (-n) lists what is.")
