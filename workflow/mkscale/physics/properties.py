"""The properties that can be solved for, with one record for each in `PROPERTIES`.

The flags of `mkscale label`, a study's `target` and the labelling all read these records.
Planning and `--help` import this module, so it loads a solver only when asked for one.

Load cases are numbered as the entries of a tensor are: from 1, where 1 is grid axis 0.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement, permutations
from typing import TYPE_CHECKING, Any

from mkscale.errors import InputError, require_whole
from mkscale.options import as_list

if TYPE_CHECKING:
    from mkscale.physics.solver import Solver

Constants = Mapping[str, Any]  # the values of a property's constants, by name
Components = dict[str, list[int]]  # the load cases that each quantity needs

BOUNDARIES = "auto", "periodic", "faces"
# The two grid axes of each strain, by its number in Voigt's order.
VOIGT = {1: (0, 0), 2: (1, 1), 3: (2, 2), 4: (1, 2), 5: (0, 2), 6: (0, 1)}


@dataclass(frozen=True, kw_only=True)
class PerPhase:
    """A material constant with a value for each phase, such as Young's modulus."""

    name: str
    symbol: str
    help: str
    default: tuple[float, ...]  # in a study
    for_all: float | None = None  # If set, one value may serve all phases, and this is its default.
    between: tuple[float, float] | None = None  # Without this range, it is positive, or 0.
    zero: str = "voids"  # what a 0 stands for

    def checked(self, value: Any) -> list[float]:
        """Return the values as a list, or refuse them."""
        import numpy as np

        try:
            values = np.asarray(value, float)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.ndim != 1 or not values.size or not np.isfinite(values).all():
            rule = "list one value per phase"
        elif self.between:
            low, high = self.between
            if low < values.min() and values.max() < high:
                return values.tolist()
            rule = f"lie between {low:g} and {high:g}"
        elif values.min() < 0:
            rule = f"be positive, or 0 for {self.zero}"
        elif not values.any():
            rule = "have a value above 0"
        else:
            return values.tolist()
        raise InputError(f"`{self.name}` must {rule}, not {value!r}.")

    def require_phases(self, value: Sequence[float], stored: Sequence[object], name: str) -> None:
        """Refuse a list that is too short for the phases with these stored values."""
        if len(value) < len(stored):
            raise InputError(
                f"{name} lists {len(value)} values, but there are {len(stored)} phases."
            )

    def describe(self, value: Sequence[float], phase: int) -> str:
        return f"{self.symbol} = {value[phase]:g}"


@dataclass(frozen=True, kw_only=True)
class PhaseIndex:
    """A constant that picks the phase that conducts, or several that do so together."""

    name: str
    help: str
    default: None = None
    for_all: None = None

    def checked(self, value: Any) -> int | list[int]:
        """Return the index, or the sorted indices of several phases, or refuse them."""
        indices = {require_whole(f"`{self.name}`", one, 0) for one in as_list(value) or [value]}
        return sorted(indices) if len(indices) > 1 else indices.pop()

    def require_phases(self, value: Any, stored: Sequence[object], name: str) -> None:
        """Refuse what is no index, such as one of the phases' `stored` values."""
        for one in as_list(value):
            if one in range(len(stored)):
                continue
            problem = f"{name} is {one:g}, but the phases are numbered 0 to {len(stored) - 1}."
            if one in stored:
                index = stored.index(one)
                raise InputError(f"{problem} For the stored value {one:g}, give {index}.")
            raise InputError(f"{problem} They are stored as {', '.join(map(str, stored))}.")

    def describe(self, value: int | list[int], phase: int) -> str:
        return "conducts" if phase in as_list(value) else "blocks"


@dataclass(frozen=True, kw_only=True)
class Property:
    """All that is known of a property without loading its solver."""

    name: str
    solver_class: str  # as module:class
    constants: tuple[PerPhase | PhaseIndex, ...]
    quantities: Callable[[list[int], int], Components]  # from all load cases, and the dimensions
    diagonal_name: str  # of the quantity that load case {0} gives by itself
    has_shears: bool = False  # whether each pair of axes is a load case too
    can_be_periodic: bool = True  # If not, its boundary is always "faces".
    unit: Callable[[str], str | None] = lambda _: None  # of a quantity, for a figure's axis
    no_value: str = "Sample {sample} has no {name}."  # why a study cannot take it as a target

    @property
    def names(self) -> list[str]:
        """The names of its constants."""
        return [one.name for one in self.constants]

    def solver(self, dims: int, constants: Constants, **settings: Any) -> "Solver":
        """Load and return the solver for labels. `settings` are the keywords of `Solver`."""
        return pkgutil.resolve_name(self.solver_class)(dims, constants, **settings)

    def checked(self, constants: Constants) -> dict[str, Any]:
        """Return this property's constants as plain numbers, or refuse them."""
        checked = {one.name: one.checked(constants[one.name]) for one in self.constants}
        lists = {name: value for name, value in checked.items() if isinstance(value, list)}
        if len(set(map(len, lists.values()))) > 1:
            raise InputError(
                f"{' and '.join(f'`{name}`' for name in lists)} must each list one value per "
                f"phase, not {' and '.join(repr(constants[name]) for name in lists)}."
            )
        return checked

    def checked_boundary(self, boundary: Any) -> str:
        """Return the boundary, or refuse it. "auto" stays only if there is a choice."""
        allowed = [one for one in BOUNDARIES if self.can_be_periodic or one != "periodic"]
        if boundary not in allowed:
            choices = " or ".join(map(repr, allowed))
            raise InputError(f"`boundary` must be {choices} for the {self.name}, not {boundary!r}.")
        return boundary if self.can_be_periodic else "faces"

    def require_phases(self, constants: Constants, stored: Sequence[object], prefix: str) -> None:
        """Refuse constants that do not suit the phases. `prefix` goes before a name in errors."""
        for one in self.constants:
            one.require_phases(constants[one.name], stored, prefix + one.name)

    def load_cases(self, dims: int, axes: Sequence[int] | None = None) -> list[int]:
        """Return the load cases along the grid `axes`, or along all of them."""
        for axis in axes or ():
            if require_whole("`axis`", axis, 0) >= dims:
                raise InputError(
                    f"`axis` is {axis}, but the grid has only the axes 0 to {dims - 1}."
                )
        chosen = set(axes or range(dims))
        cases = [case for case, pair in VOIGT.items() if set(pair) <= chosen]
        return cases if self.has_shears else [case for case in cases if case <= dims]

    def components(self, dims: int) -> Components:
        """Return the name of each quantity, with the load cases that it needs."""
        return self.quantities(self.load_cases(dims), dims)

    def zero_if_mirrored(self, dims: int) -> list[str]:
        """Return the names of the entries that are 0 under the boundary "faces"."""
        symbol = self.diagonal_name.partition("{")[0]
        pairs = combinations(self.load_cases(dims), 2) if self.can_be_periodic else ()
        # Two stretches have the same symmetry, but no other two load cases do.
        return [f"{symbol}{i}{j}" for i, j in pairs if j > 3 or not self.has_shears]

    def diagonal(self, case: int) -> str:
        """Return the name of the quantity that one load case gives by itself, such as C11."""
        return self.diagonal_name.format(case)

    def why_no_value(self, name: str, sample: object) -> str:
        """Return the error for a sample whose quantity `name` is infinite or undefined."""
        return self.no_value.format(name=name, sample=sample, case=name[-1])


def modulus_name(case: int) -> str:
    """Return the name of Young's modulus or of the shear modulus for a load case."""
    i, j = VOIGT[case]
    return f"E{case}" if i == j else f"G{i + 1}{j + 1}"


def _entries(symbol: str, cases: list[int]) -> Components:
    return {f"{symbol}{i}{j}": sorted({i, j}) for i, j in combinations_with_replacement(cases, 2)}


def _stiffness_quantities(cases: list[int], dims: int) -> Components:
    ratios = [f"nu{i}{j}" for i, j in permutations(cases[:dims], 2)]
    derived = [*map(modulus_name, cases), *ratios, "bulk", "shear"]
    return _entries("C", cases) | dict.fromkeys(derived, cases)


STIFFNESS = Property(
    name="stiffness",
    solver_class="mkscale.physics.stiffness:ModuliSolver",
    constants=(
        PerPhase(
            name="young",
            symbol="E",
            help="each phase's Young's modulus; 0 for a void",
            default=(2.4, 120.0),
        ),
        PerPhase(
            name="poisson",
            symbol="nu",
            help="each phase's Poisson's ratio",
            default=(0.3, 0.3),
            for_all=0.3,
            between=(-1, 0.5),
        ),
    ),
    quantities=_stiffness_quantities,
    diagonal_name="C{0}{0}",
    has_shears=True,
    unit=lambda name: None if name.startswith("nu") else "units of Young's modulus",
    no_value="Sample {sample} is not held together along an axis, so it has no {name}. "
    "Use larger samples, or a modulus as the target's component.",
)
CONDUCTIVITY = Property(
    name="conductivity",
    solver_class="mkscale.physics.conductivity:ConductivitySolver",
    constants=(
        PerPhase(
            name="conductivity",
            symbol="k",
            help="that of each phase; 0 for an insulator",
            default=(1.0, 50.0),
            zero="pores",
        ),
    ),
    quantities=lambda cases, _: _entries("k", cases) | {"k_mean": cases},
    diagonal_name="k{0}{0}",
)
TORTUOSITY = Property(
    name="tortuosity",
    solver_class="mkscale.physics.tortuosity:TortuositySolver",
    constants=(
        PhaseIndex(name="phase", help="the index of the phase that conducts, or of several"),
    ),
    quantities=lambda cases, _: {
        f"{name}{case}": [case] for name in ("tau", "diffusivity") for case in cases
    },
    diagonal_name="tau{0}",
    can_be_periodic=False,
    no_value="No path crosses sample {sample}, so its {name} is infinite and no model can fit it. "
    "Use larger samples, or the target's component diffusivity{case}, which is 0 there.",
)
PROPERTIES = {one.name: one for one in (STIFFNESS, CONDUCTIVITY, TORTUOSITY)}
