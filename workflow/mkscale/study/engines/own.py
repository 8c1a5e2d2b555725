"""The engine around whatever a user's factory returns."""

import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import dask
import numpy as np
from distributed import Future, get_client

from mkscale.compute.arrays import Array
from mkscale.compute.dask_internals import has_pending_work
from mkscale.errors import InputError
from mkscale.study.engines.base import Engine
from mkscale.study.engines.factory import blaming, new_model


class OwnEngine(Engine):
    def __init__(
        self,
        model: Mapping[str, Any],
        phases: int,
        device: str = "cpu",
        spacing: Sequence[float] | None = None,
    ) -> None:
        self._factory = model["factory"]
        self._model = new_model(self._factory, deepcopy(model["params"]))

    def fit(self, x: Array, y: np.ndarray) -> None:
        """The model gets a copy of the targets, which the next repeat needs unchanged."""
        with blaming(self._factory, "in fit"):
            self._model.fit(x, y.copy())
        # What it has persisted is part of the fit, though it did not wait for that.
        while has_pending_work(get_client()):
            time.sleep(0.001)

    def settle(self) -> None:
        """Nothing is known of what the model holds."""

    def predict(self, x: Array) -> np.ndarray:
        with blaming(self._factory, "in predict"):
            result = self._model.predict(x)
            (result,) = [result.result()] if isinstance(result, Future) else dask.compute(result)
        try:
            values = np.asarray(result)
        except ValueError:  # Its rows differ in length.
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.shape not in ((len(x),), (len(x), 1)):
            found = f"{values.dtype} of the shape {values.shape}" if values.ndim else repr(result)
            raise InputError(
                f"The predict of {self._factory} gave {found[:80]} for {len(x)} samples. "
                "Return one number for each."
            )
        return values.astype(float).ravel()


ENGINE = OwnEngine
