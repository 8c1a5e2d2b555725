"""The phases of a periodic problem, in words that serve for elasticity and conduction alike.

For conduction, read potential for displacement, flux for stress, and sources for forces.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mkscale.compute.arrays import Array

# It is indexed by component and then by axis. Its entries are arrays, or a kernel's vectors.
Rows = list[list[Any]]
# From a voxel's constants and its displacement's gradient, it gives the stress.
Law = Callable[[Sequence[Any], Rows], Rows]
# The component and the axis whose mean gradient is 1.
Load = tuple[int, int]


@dataclass(frozen=True)
class Material:
    """Its constants are relative to a uniform reference material, which is the preconditioner."""

    law: Law
    components: int  # of the displacement
    constants: np.ndarray  # shaped (constant, phase)
    unit: float  # of the constants
    coupling: float  # the share by which the reference yields less along a wave than across it
    softest: float  # the least modulus of any phase that is not void, over the reference's
    contrast: float  # between the moduli of those phases
    listed_in: str  # the arguments that give the phases, for messages

    @property
    def has_voids(self) -> bool:
        return not self.constants.any(axis=0).all()


class Balance(NamedTuple):
    """What the displacements of a batch of samples cause under a load."""

    energy: np.ndarray  # stress times strain, summed over the voxels
    stress: np.ndarray  # likewise summed, and shaped (sample, component, axis)
    forces: Array  # on the corners; they vanish for the exact solution
