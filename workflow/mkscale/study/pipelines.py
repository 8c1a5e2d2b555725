"""What a cell times: an engine, with the values of its params."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mkscale.config.engines import Engine
from mkscale.config.schema import ConfigError
from mkscale.config.study import Config, Model
from mkscale.factory_names import BUILT_IN, OWN
from mkscale.study.hashing import digest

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
