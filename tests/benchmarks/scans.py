"""Measure how right the solvers are on scans: the boundary's rule, the grid and the stopping."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
from goals import report

import mkscale
from mkscale.physics.boundary import boundary_of
from mkscale.physics.conductivity import ConductivitySolver
from mkscale.physics.minimize import Descent
from mkscale.physics.stiffness import StiffnessSolver

POISSON = [0.3] * 3
MATERIALS = {
    "k of the pores": (ConductivitySolver, {"conductivity": [1, 0, 0]}),
    "k of the solid": (ConductivitySolver, {"conductivity": [0, 1, 1]}),
    "C11 of one solid": (StiffnessSolver, {"young": [0, 1, 1], "poisson": POISSON}),
    "C11 of two solids": (StiffnessSolver, {"young": [0, 140, 2], "poisson": POISSON}),
}


def tiles(path, tile, count):
    x = mkscale.read_structures(path, tile=tile).x.compute()
    return x[np.random.default_rng(0).permutation(len(x))[:count]]


def known_sets(folder):
    """Each is a name, structures and their true boundary."""
    for family in ("blobs", "mixed"):
        for shape in (51, 51), (16, 16, 16), (31, 31, 31):
            x = mkscale.synthesize(960, shape=shape, family=family)
            yield f"{family} {shape}", x, "periodic"
    yield "plates", np.load(folder / "plates-500.npz")["x_data"], "periodic"
    for name, tile in [
        ("electrode.tiff", (16, 16, 16)),
        ("electrode.tiff", (32, 32, 32)),
        ("micrograph.tiff", (51, 51)),
        ("micrograph.tiff", (256, 256)),
        ("sandstone.npy", (64, 64)),
        ("sandstone.npy", (256, 256)),
    ]:
        yield f"{name} {tile}", tiles(folder / name, tile, 960), "faces"


def rule(folder):
    """The cost is in k11 of the lone samples that it takes wrongly, at a contrast of 50."""
    for name, x, truth in known_sets(folder):
        wrong = {
            size: [
                boundary_of(x[start : start + size], "auto") != truth
                for start in range(0, len(x) - size + 1, size)
            ]
            for size in (1, 4, 16)
            if size <= len(x)
        }
        line = ", ".join(f"{np.mean(own):.1%} of sets of {size}" for size, own in wrong.items())
        if len(mistaken := x[wrong[1]]):
            values = {
                boundary: mkscale.effective_conductivity(
                    mistaken, conductivity=[1, 50, 50], boundary=boundary
                )
                for boundary in ("periodic", "faces")
            }
            costs = abs(values["periodic"] - values["faces"]) / values[truth]
            line += f"; costs {np.median(costs):.1%}, at most {costs.max():.1%}"
        print(f"{name}: errs on {line}", flush=True)
    return []


def solved(material, structure, tol=1e-4):
    kind, constants = MATERIALS[material]
    return kind(3, constants, [0], tol=tol, boundary="faces").solve(structure).item()


def grid(folder, count=16, side=32):
    x = tiles(folder / "electrode.tiff", (side,) * 3, count)
    for material in MATERIALS:
        coarse = np.array([solved(material, one) for one in x])
        finer = (np.kron(one, np.ones((4, 4, 4), bool)) for one in x)
        fine = np.array([solved(material, one, 1e-3) for one in finer])
        errors = 100 * (coarse[fine > 0] / fine[fine > 0] - 1)
        print(f"{material}, % off: {np.sort(errors).round(1).tolist()}", flush=True)
        yield f"{material}: most % off", abs(errors).max(), "<=", 3


def stopping(folder, count=24):
    """The iterations that `tol` needs are read from the energies of a far tighter solve."""
    descents, begin = [], Descent.begin
    Descent.begin = lambda self, size: descents.append(self) or begin(self, size)
    x = tiles(folder / "electrode.tiff", (32, 32, 32), count)
    for material in MATERIALS:
        errors, ratios = [], []
        for structure in x:
            if not (exact := solved(material, structure, 1e-8)):
                continue
            left = np.cumsum(descents[-1]._falls[::-1]) / descents[-1].energy
            errors.append(abs(solved(material, structure) / exact - 1) / 1e-4)
            ratios.append(len(descents[-1]._falls) / np.count_nonzero(left > 1e-4))
        print(f"{material}: {np.median(ratios):.2f} times the needed iterations", flush=True)
        yield f"{material}: most error ÷ tol", max(errors), "<=", 1
        yield f"{material}: most used ÷ needed", max(ratios), "<=", 2
    Descent.begin = begin


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    about = "the folder of test data, as in docs/development.md (default: $MKSCALE_TEST_DATA)"
    data = os.environ.get("MKSCALE_TEST_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help=about)
    parts = {part.__name__: part for part in (rule, grid, stopping)}
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    given = parser.parse_args()
    return 0 if report([row for name in given.only for row in parts[name](given.data)]) else 1


if __name__ == "__main__":
    sys.exit(main())
