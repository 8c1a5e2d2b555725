"""The names of what can be solved for. Planning needs them, so this imports no solver.

Load cases are numbered as the entries of a tensor are: from 1, where 1 is grid axis 0.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, permutations

from mkscale.errors import InputError

# What describes the phases, for each property.
MATERIAL_KEYS = {
    "stiffness": ("young", "poisson"),
    "conductivity": ("conductivity",),
    "tortuosity": ("phase",),
}
# The grid axes of each strain.
VOIGT = {1: (0, 0), 2: (1, 1), 3: (2, 2), 4: (1, 2), 5: (0, 2), 6: (0, 1)}


def load_cases(property: str, axes: Iterable[int]) -> list[int]:
    """Those along the grid `axes`, and for stiffness also the shear of each pair of them."""
    chosen = set(axes)
    if property == "stiffness":
        return [case for case, pair in VOIGT.items() if set(pair) <= chosen]
    return [axis + 1 for axis in sorted(chosen)]


def diagonal(property: str, case: int) -> str:
    """The name of what one load case gives by itself."""
    if property == "tortuosity":
        return f"tau{case}"
    return f"{'C' if property == 'stiffness' else 'k'}{case}{case}"


def components(property: str, dims: int) -> dict[str, list[int]]:
    """Each quantity of a property, with the load cases that it needs."""
    cases = load_cases(property, range(dims))
    if property == "tortuosity":
        return {f"{name}{case}": [case] for name in ("tau", "diffusivity") for case in cases}
    entries = {f"{i}{j}": sorted({i, j}) for i, j in combinations_with_replacement(cases, 2)}
    if property == "conductivity":
        return {f"k{index}": needed for index, needed in entries.items()} | {"k_mean": cases}
    derived = [modulus(case) for case in cases]
    derived += [f"nu{i}{j}" for i, j in permutations(cases[:dims], 2)]
    named = {f"C{index}": needed for index, needed in entries.items()}
    return named | dict.fromkeys([*derived, "bulk", "shear"], cases)


def modulus(case: int) -> str:
    """The name of Young's modulus or the shear modulus for a load case."""
    i, j = VOIGT[case]
    return f"E{case}" if i == j else f"G{i + 1}{j + 1}"


def phase_index(phase: float, stored: Sequence[object], name: str = "`phase`") -> int:
    """`stored` has each phase's value in the files, which is easily taken for its index."""
    if phase in range(len(stored)):
        return int(phase)
    problem = f"{name} is {phase:g}, but the phases are numbered 0 to {len(stored) - 1}."
    if phase in stored:
        raise InputError(f"{problem} For the stored value {phase:g}, give {stored.index(phase)}.")
    raise InputError(f"{problem} They are stored as {', '.join(map(str, stored))}.")
