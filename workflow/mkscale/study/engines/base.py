"""The interface that a cell times."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.study.axes import module_of


class Engine(ABC):
    """One model. Every `x` is a Dask array, and every method returns with its work finished."""

    takes_packed = False  # whether it unpacks or decodes a chunk's samples itself, a few at a time

    @abstractmethod
    def __init__(
        self,
        model: Mapping[str, Any],
        phases: int,
        device: str = "cpu",
        spacing: Sequence[float] | None = None,
    ) -> None:
        """`model` is as a cell's settings hold it, and `spacing` has the voxels' proportions.

        Planning gives a GPU, a spacing, and other features or regressors only to `spectral`.
        """

    @abstractmethod
    def fit(self, x: Array, y: np.ndarray) -> None:
        """Stage `fit`."""

    @abstractmethod
    def settle(self) -> None:
        """After fitting and off the clock: let go of the training data."""

    @abstractmethod
    def predict(self, x: Array) -> np.ndarray:
        """Stage `predict`."""

    def evaluate(self, x: Array) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The scores if there is a PCA, and the predictions if a regression was fitted."""
        return None, self.predict(x)

    @property
    def singular_values(self) -> np.ndarray | None:
        """None if the model has no PCA."""
        return None

    @property
    def converged(self) -> bool | None:
        """None if there is no PCA, or it has no such test."""
        return None


class EngineWithPca(Engine):
    """One whose PCA can be timed alone."""

    @abstractmethod
    def features(self, x: Array) -> Any:
        """Put what PCA works on in the workers' memory. Any engine of this class can use it."""

    @abstractmethod
    def fit_pca(self, features: Any) -> None:
        """Stage `pca`."""

    @abstractmethod
    def fit_regression(self, y: np.ndarray) -> None:
        """Complete the model after `fit_pca`."""


def engine_class(factory: str) -> type[Engine]:
    """Imported by name, so that one engine's code is no part of another's hash."""
    engine: type[Engine] = import_module(f"mkscale.{module_of(factory)}").ENGINE
    return engine
