"""Which of a study's cells run on a site, and why the others do not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from mkscale.errors import InputError
from mkscale.model.spec import MOST_SURPLUS_TERMS, unused_settings
from mkscale.study.axes import Cell, engine_check, param_text, slug
from mkscale.study.cells import Request, requested_cells, why_impossible
from mkscale.study.config import Config, Model
from mkscale.study.datasets import DatasetInfo
from mkscale.study.engine_files import engine_settings
from mkscale.study.layout import Layout
from mkscale.study.resources import teachers
from mkscale.study.schema import ConfigError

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
