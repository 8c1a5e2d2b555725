"""Further inputs of a model: numbers that come with each sample, such as a temperature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mkscale.compute.arrays import computed
from mkscale.errors import InputError

_WIDE = 10  # the ratio of an input's ends, from which a logarithm is considered


@dataclass(frozen=True)
class Inputs:
    """The names of the inputs, and the standard scale on which a regressor gets each."""

    names: Sequence[str] = ()
    # Above its knee, an input counts by its logarithm. With a knee of 0, it counts as it is.
    knees: Sequence[float] = ()
    centres: Sequence[float] = ()
    scales: Sequence[float] = ()

    @classmethod
    def fitted(cls, table: Any, samples: int) -> Self:
        """Find the scales of a data frame, a dict of columns or an array."""
        found = []
        for name, column in _columns(table).items():
            if not np.ptp(values := _numbers(name, column, samples)):
                raise InputError(
                    f"The input '{name}' is {values[0]:g} for every sample, so its effect cannot "
                    "be learnt. Leave it out."
                )
            knee = values.min() / _WIDE
            is_wide = 0 < _WIDE * values.min() <= values.max()
            if not (is_wide and _skew(_bent(values, knee)) < _skew(values)):
                knee = 0
            values = _bent(values, knee)
            found.append((name, float(knee), float(values.mean()), float(values.std())))
        return cls(*zip(*found, strict=True))

    def scaled(self, table: Any, samples: int) -> np.ndarray:
        """Return a column for each input. Those of a table without names go by their order."""
        columns = _columns(table)
        if columns and not self.names:
            raise InputError("The model was fitted without `inputs`, so it cannot use any.")
        if list(columns) == _unnamed(len(self.names)):
            columns = dict(zip(self.names, columns.values(), strict=True))
        elif list(columns) == _unnamed(len(columns)):
            columns = {}
        if missing := [repr(name) for name in self.names if name not in columns]:
            raise InputError(
                f"The model needs each sample's {' and '.join(missing)}. Give `inputs` a table "
                f"with {' and '.join(map(repr, self.names))}."
            )
        scaled = np.empty((samples, len(self.names)))
        for index, name in enumerate(self.names):
            values = _bent(_numbers(name, columns[name], samples), self.knees[index])
            scaled[:, index] = (values - self.centres[index]) / self.scales[index]
        return scaled

    def on_each_scale(self, scaled: np.ndarray) -> list[np.ndarray]:
        """Return any `scaled` inputs; and if some count by their logarithm, all as they were."""
        if not any(self.knees):
            return [scaled] if self.names else []
        plain, is_bent = scaled * self.scales + self.centres, np.array(self.knees) > 0
        plain[:, is_bent] = np.sinh(plain[:, is_bent])
        return [scaled, plain]


def _columns(table: Any) -> dict[str, Any]:
    if table is None:
        return {}
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        return {str(name): column for name, column in table.items()}
    if hasattr(table, "to_frame") and table.name is not None:  # a pandas Series
        return {str(table.name): table}
    columns = np.atleast_2d(computed(table).T)
    return dict(zip(_unnamed(len(columns)), columns, strict=True))


def _unnamed(count: int) -> list[str]:
    return [f"input{index}" for index in range(count)]


def _numbers(name: str, column: Any, samples: int) -> np.ndarray:
    """Check an input's values. One number stands for all samples."""
    try:
        values = computed(column).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The input '{name}' must hold numbers: {error}.") from None
    if values.shape not in ((), (samples,)):
        raise InputError(
            f"The input '{name}' must hold a number for each of the {samples} samples, but its "
            f"shape is {values.shape}."
        )
    values = np.broadcast_to(values, samples)
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        raise InputError(
            f"The input '{name}' is {values[wrong[0]]} for sample {wrong[0]}. Fill it in, or leave "
            "that sample out."
        )
    return values


def _bent(values: np.ndarray, knee: float) -> np.ndarray:
    # Unlike a logarithm, this is defined for any new value.
    return np.arcsinh(values / knee) if knee else values


def _skew(values: np.ndarray) -> float:
    return float(abs(np.mean((values - values.mean()) ** 3)) / values.std() ** 3)
