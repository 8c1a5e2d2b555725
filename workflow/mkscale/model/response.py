"""Features that say how well each phase is connected. Workers import this, so it stays light."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from threading import get_ident
from typing import Self

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device, Grid
from mkscale.compute.devices import Host
from mkscale.compute.processes import handed_off
from mkscale.errors import InputError, require_whole
from mkscale.model.encoding import Encoded, require_dimensions, unknown_phase
from mkscale.model.moments import SIZES, Moments, moment_axes
from mkscale.physics.checks import voxel_steps
from mkscale.physics.lanczos import Lanczos, conductivity_bounds
from mkscale.physics.solver import Steps
from mkscale.spacing import Sizes

# The phase's conductivity over that of the rest, for the bounds that are among the features.
_RATIOS = {"weak": 1 / 50, "strong": 50}
# A smaller fall of a bound's logarithm means that it has settled.
_SETTLED = 1e-4
_WORK = 2  # A sample takes this many times the memory that its statistics would.
_MOST_KEPT_VOXELS = 2**19
_MOST_STEPS = 12  # Rounding grows with each step, and first shows in very dilute samples.


@dataclass(frozen=True)
class Response:
    """From structures to a row of features each. docs/models.md describes the columns."""

    dims: int
    phases: int
    steps: int
    sides: Steps  # of a voxel
    device: Device = Host()  # noqa: RUF009 (it is frozen)

    least_side = 1
    __name__ = "response"  # Dask names the tasks after it.

    @classmethod
    def checked(cls, dims: int, phases: int, steps: int, spacing: Sizes | None) -> Self:
        if require_whole("steps", steps, 1) > _MOST_STEPS:
            raise InputError(f"steps can be at most {_MOST_STEPS}, not {steps}.")
        return cls(dims, phases, int(steps), voxel_steps(dims, spacing))

    @property
    def described(self) -> range:
        """Of two phases, either one's features say all."""
        return range(self.phases) if self.phases > 2 else range(1, 2)

    @cached_property
    def names(self) -> list[str]:
        steps = range(1, self.steps + 1)
        along = [f"{name}{step}" for step in steps for name in ("alpha", "beta")][:-1]
        along += [f"{kind}_{ratio}" for kind in ("bound", "fall") for ratio in _RATIOS]
        axes = [*(f"axis{axis}" for axis in range(self.dims)), "mean"]
        moments = [f"moment{''.join(map(str, axes))}" for axes in moment_axes(self.dims)]
        own = ["fraction", *moments, *(f"log_{size}" for size in SIZES)]
        own += [f"{axis}_{name}" for axis in axes for name in along]
        return [f"phase{phase}_{name}" for phase in self.described for name in own]

    def on(self, device: Device) -> Self:
        return replace(self, device=device)

    def for_grid(self, grid: Grid) -> Self:
        require_dimensions(grid, self.dims)
        return self

    def __call__(self, samples: Array) -> np.ndarray:
        return handed_off(self._table, samples)

    def _table(self, samples: Array) -> np.ndarray:
        device, grid = self.device, samples.shape[1:]
        with device.working():
            size = max(
                device.batch_size(_WORK * math.prod(grid)), device.batch_multiple(grid, grid)
            )
            is_kept = isinstance(device, Host) and math.prod(grid) <= _MOST_KEPT_VOXELS
            device.try_first(f"response features in {self.dims}-D", self._of_tiny_samples)
            tools = _kept_tools(self, grid, get_ident()) if is_kept else self.tools(grid)
            rows = []
            for _, batch in device.batches(samples, size):
                masks = device.masks(batch, self.described)
                if (highest := int(device.xp.max(masks.highest))) >= self.phases:
                    raise InputError(unknown_phase(highest, self.phases))
                fractions = device.download(masks.counts).T / math.prod(grid)
                phases = zip(masks.by_phase.values(), fractions, strict=True)
                rows.append(np.hstack([self._of_phase(*one, *tools) for one in phases]))
        return np.concatenate(rows)

    def _of_tiny_samples(self, device: Device) -> list[np.ndarray]:
        tiny = np.random.default_rng(0).integers(0, 2, (2, 6, 5, 7)[: 1 + self.dims], np.uint8)
        return [Response(self.dims, 2, 2, None, device)._table(tiny)]

    def encode(self, samples: Array, phases: int) -> Encoded:
        return Encoded(features := self(samples), self.places(features))

    def places(self, features: np.ndarray) -> np.ndarray:
        """With all the features, some one would be outside its range for most samples."""
        return self._columns(features, "fraction", "log_wave_number")

    def fractions(self, features: np.ndarray) -> np.ndarray:
        """Those that can vary freely, since they add up to one."""
        return self._columns(features, "fraction")[:, : max(self.phases - 1, 1)]

    def tools(self, grid: Grid) -> tuple[Moments, Lanczos]:
        return Moments(grid, self.sides, self.device), Lanczos(self.steps, self.sides)

    def _columns(self, features: np.ndarray, *endings: str) -> np.ndarray:
        return features[:, [name.endswith(endings) for name in self.names]]

    def _of_phase(
        self, masks: Array, fractions: np.ndarray, moments: Moments, lanczos: Lanczos
    ) -> np.ndarray:
        with self.device.timed("fft"):
            spectral, pairs = moments(masks), lanczos(masks)
        # The second moments already hold β₀.
        coefficients = pairs.reshape(*pairs.shape[:2], -1)[..., 1:]
        bounds = [conductivity_bounds(pairs, fractions[:, None], r) for r in _RATIOS.values()]
        logs = np.log(np.stack(bounds, axis=-1))
        falls = np.log(_SETTLED + logs[..., -2, :] - logs[..., -1, :])
        along = np.concatenate([coefficients, logs[..., -1, :], falls], axis=-1)
        return np.column_stack([fractions, spectral, *along.swapaxes(0, 1), along.mean(axis=1)])


@lru_cache(maxsize=16)
def _kept_tools(response: Response, grid: Grid, thread: int) -> tuple[Moments, Lanczos]:
    """Making them takes half as long as a sample. Each thread needs vectors of its own."""
    return response.tools(grid)
