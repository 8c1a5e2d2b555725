"""The interface of the models that a cell times."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import dask
import numpy as np

from mkscale.compute.arrays import Array
from mkscale.study.cells import engine_kind


@dataclass(eq=False)
class Engine(ABC):
    """One model. Every `x` is a Dask array, and every method returns with its work finished.

    Planning gives a GPU, a spacing, and other features or regressors only to `spectral`.
    """

    settings: Mapping[str, Any]  # a cell's `model`
    phases: int
    device: str = "cpu"
    spacing: Sequence[float] | None = None  # the voxels' proportions

    takes_packed = False  # whether it unpacks or decodes a chunk's samples itself, a few at a time

    @abstractmethod
    def __post_init__(self) -> None:
        """Make the model, off the clock."""

    @abstractmethod
    def fit(self, x: Array, y: np.ndarray) -> None:
        """Do the work of stage `fit`."""

    def settle(self) -> None:  # noqa: B027
        """Let go of any training data, after fitting and off the clock."""

    @abstractmethod
    def predict(self, x: Array) -> np.ndarray:
        """Do the work of stage `predict`."""

    def evaluate(self, x: Array) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the scores if there is a PCA, and the predictions if a regression was fitted."""
        return None, self.predict(x)

    @property
    def singular_values(self) -> np.ndarray | None:
        return None

    @property
    def converged(self) -> bool | None:
        """Whether the PCA converged, if there is one that tests that."""
        return None


class EngineWithPca(Engine):
    """An engine whose PCA can be timed alone."""

    @abstractmethod
    def features(self, x: Array) -> Any:
        """Put what PCA works on in the workers' memory, for any engine of this class to use."""

    @abstractmethod
    def fit_pca(self, features: Any) -> None:
        """Do the work of stage `pca`."""

    @abstractmethod
    def fit_regression(self, y: np.ndarray) -> None:
        """Complete the model after `fit_pca`."""


def gathered(lazy: Array) -> np.ndarray:
    # `compute` would join the blocks on a worker, which would first import `dask.array`.
    return np.concatenate(dask.compute(*lazy.to_delayed().ravel(), optimize_graph=False))


def engine_class(factory: str) -> type[Engine]:
    """Import only this factory's engine, since a cell's Python may lack what the others need."""
    module = import_module(f"mkscale.study.engines.{engine_kind(factory)}")
    engine: type[Engine] = module.LSTSQ_ENGINE if factory == "pymks-lstsq" else module.ENGINE
    return engine
