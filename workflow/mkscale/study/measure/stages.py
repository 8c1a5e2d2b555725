"""What is timed in each stage, and how it is scored afterwards."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, map_samples
from mkscale.files import read_json
from mkscale.io.store import Store, even_rows
from mkscale.study.engines.base import Engine, EngineWithPca, engine_class, gathered
from mkscale.study.layout import Spec, input_of
from mkscale.study.records import NOT_SCORED

_WILDEST = 1e100  # A larger residual could overflow as it is squared.


class _Samples:
    """The samples of a cell."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._axes = spec, spec["axes"]
        self._dataset, self._rechunked = Store(input_of(spec, "structures").parent), None
        if "rechunked" in spec["inputs"]:
            self._rechunked = Store(input_of(spec, "rechunked").parent)
        self.holdout: dict[str, list[Any]] = {}

    def _in_chunks(self, *, packed: bool) -> Array:
        samples = self._axes["samples"]
        if self._rechunked is not None:
            return self._rechunked.lazy(0, samples, packed=packed)
        return self._dataset.regrouped(even_rows(samples, self._axes["chunks"]), piecemeal=packed)


class LabelStage(_Samples):
    """Stage `label`, which reads the samples and solves for their target."""

    def __init__(self, spec: Spec) -> None:
        from mkscale.study.engines.solver import TargetSolver  # which another Python may not run

        super().__init__(spec)
        self._solve = TargetSolver(self._dataset, spec["dataset"]["target"], self._axes["device"])

    def prepare(self) -> Callable[[], np.ndarray]:
        shape = (1,) * len(self._dataset.grid)  # With all its axes, a chunk is one task.
        return lambda: gathered(map_samples(self._solve, self._in_chunks(packed=False), shape))

    def accuracy(self) -> dict[str, Any]:
        return NOT_SCORED


class Stage(_Samples):
    """A stage that has a model. All that the repeats share is made here, off the clock."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        inputs = {name: input_of(spec, name) for name in spec["inputs"]}
        self._reference = read_json(inputs["reference"], "reference")
        self._targets = None
        if "targets" in inputs:
            self._targets = np.array(read_json(inputs["targets"], "targets")["values"])
        self._engine = self._new_engine()
        self._accuracy: dict[str, Any] | None = None
        if self._axes["stage"] == "pca":
            self._features = self._with_pca.features(self._training())
        if self._axes["stage"] == "predict":
            self._engine.fit(self._training(), self._training_targets())
            self._engine.settle()
            self._accuracy = self._score()

    def prepare(self) -> Callable[[], object]:
        """Drop the last repeat's model, and return the work of the next."""
        if self._axes["stage"] == "predict":
            return lambda: self._engine.predict(self._training())
        self._engine = self._new_engine()
        if self._axes["stage"] == "pca":
            return lambda: self._with_pca.fit_pca(self._features)
        return lambda: self._engine.fit(self._training(), self._training_targets())

    def accuracy(self) -> dict[str, Any]:
        """Score the model that the last repeat made or used, and keep its `holdout` table."""
        if self._accuracy is not None:
            return self._accuracy
        if self._axes["stage"] == "pca" and self._targets is not None:
            self._with_pca.fit_regression(self._training_targets())
        self._engine.settle()
        return self._score()

    @property
    def _with_pca(self) -> EngineWithPca:
        assert isinstance(self._engine, EngineWithPca)  # Planning skips stage pca otherwise.
        return self._engine

    def _new_engine(self) -> Engine:
        phases = len(self._dataset.attributes["phases"])
        engine, spacing = engine_class(self._spec["factory"]), self._spec["dataset"]["spacing"]
        return engine(self._spec["model"], phases, self._axes["device"], spacing)

    def _training(self) -> Array:
        return self._in_chunks(packed=self._engine.takes_packed)

    def _training_targets(self) -> np.ndarray:
        assert self._targets is not None  # planning skips such cells
        return self._targets[: self._axes["samples"]]

    def _score(self) -> dict[str, Any]:
        accuracy = NOT_SCORED | {"converged": self._engine.converged}
        accuracy["r2_volume_fraction"] = self._reference["r2_volume_fraction"]
        if (values := self._engine.singular_values) is not None:
            accuracy["singular_values"] = values.tolist()
            if exact := self._reference["singular_values"]:
                accuracy["singular_value_error"] = float(abs(values / exact - 1).max())
        if not self._spec["held_out"]:
            return accuracy
        rows = slice(len(self._dataset) - self._spec["held_out"], len(self._dataset))
        # Chunks no larger than the timed ones, so that scoring needs no more memory than they do.
        x = self._dataset.lazy(rows.start, rows.stop, self._axes["samples"] // self._axes["chunks"])
        scores, predictions = self._engine.evaluate(x)
        columns = {name: self._dataset.column(name)[rows] for name in ("sample", "category")}
        if scores is not None:
            columns |= {f"score_{index + 1}": score for index, score in enumerate(scores.T)}
        if self._targets is not None and predictions is not None:
            columns |= {"target": self._targets[rows], "prediction": predictions}
            if np.isfinite(predictions).all():
                accuracy |= _errors(self._targets[rows], predictions)
        self.holdout = {name: column.tolist() for name, column in columns.items()}
        return accuracy


def _errors(targets: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """Return R² and the MAE without scikit-learn, which an engine's environment may lack."""
    residuals = (predictions - targets).clip(-_WILDEST, _WILDEST)
    # Like scikit-learn, this gives equal targets an R² of 0, or of 1 if they are hit.
    unexplained = np.mean(residuals**2) / targets.var() if np.ptp(targets) else residuals.any()
    return {"r2": 1 - float(unexplained), "mae": float(abs(residuals).mean())}
