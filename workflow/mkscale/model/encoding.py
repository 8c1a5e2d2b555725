"""What both kinds of features give a regression, and what they ask of new structures."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device, Grid
from mkscale.errors import InputError


class Encoded(NamedTuple):
    inputs: np.ndarray  # of the regression
    places: np.ndarray  # A sample is extrapolated if one of these is outside its training range.


class Encoder(Protocol):
    """A fitted map from structures to a few numbers each."""

    @property
    def least_side(self) -> int | None:
        """Of the other grids that it takes, or None if it takes only the training grid."""

    def on(self, device: Device) -> Self: ...

    def for_grid(self, grid: Grid) -> Self:
        """The same map for structures of that grid."""

    def encode(self, samples: Array, phases: int) -> Encoded:
        """It refuses samples that hold more than that many phases."""


def require_dimensions(grid: Grid, dims: int) -> None:
    if len(grid) != dims:
        lone = " Pass one structure as x[None]." if len(grid) < dims else ""
        raise InputError(
            f"x has the grid {grid}, but the model was fitted on {dims}-D samples.{lone}"
        )


def unknown_phase(highest: int, phases: int) -> str:
    return (
        f"x holds the phase index {highest}, but the model knows only 0 to {phases - 1}. "
        "Read the structures with phases=model.phases_."
    )
