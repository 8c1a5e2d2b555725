"""FANS (conda-forge's `fans`), whose element HEX8R is our discretisation.

Run as a script, it records the tensors that tests/physics/test_tensors.py compares with.
"""

import argparse
import bisect
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import mkscale

MATERIAL, TOLERANCE = {"young": [2.4, 120], "poisson": [0.3, 0.3]}, 1e-4
STRAIN = 1e-3
# FANS lists its shears as 12, 13, 23, and scales them by √2.
MANDEL = np.eye(6)[[0, 1, 2, 5, 4, 3]] * np.sqrt([1, 1, 1, 0.5, 0.5, 0.5])


def elastic(young, poisson):
    young, poisson = np.array(young), np.array(poisson)
    return "LinearElasticIsotropic", {
        "bulk_modulus": (young / (3 * (1 - 2 * poisson))).tolist(),
        "shear_modulus": (young / (2 * (1 + poisson))).tolist(),
    }


def run_fans(program, structure, material, loads, iterations, spacing=(1, 1, 1)):
    """The mean stress under each load, and the solver's own time, without start-up or files."""
    model, constants = material
    phases = list(range(structure.max() + 1))
    lengths = np.multiply(structure.shape, spacing) / structure.shape[0]
    order = {
        "microstructure": {"filepath": "x.h5", "datasetname": "/x", "L": lengths.tolist()},
        "problem_type": "thermal" if "Thermal" in model else "mechanical",
        "strain_type": "small",
        "materials": [{"phases": phases, "matmodel": model, "material_properties": constants}],
        "FE_type": "HEX8R",
        "method": "cg",
        "error_parameters": {"measure": "Linfinity", "type": "absolute", "tolerance": 1e-30},
        "n_it": iterations,
        "macroscale_loading": [[load] for load in (STRAIN * loads).tolist()],
        "results": ["stress_average"],
    }
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(Path(folder, "x.h5"), "w") as file:
            file["x"] = structure.T  # It reads the axes in the order z, y, x.
        Path(folder, "in.json").write_text(json.dumps(order))
        command = [program, "in.json", "out.h5"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    stresses = [row.split() for row in re.findall(r"Effective Stress \.+ \((.*?)\)", log)]
    return np.array(stresses, float) / STRAIN, float(re.search(r"# Total Time \.+\s*(\S+)", log)[1])


def against_fans(program, samples=4, repeats=5):
    """Seconds for C11 of each 48³ sample, of ours and of FANS, and our worst error.

    FANS is stopped at the first iteration that is good enough, which it could not know itself.
    """

    def c11(structure, iterations):
        found = run_fans(program, structure, elastic(**MATERIAL), np.eye(6)[:1], iterations)
        return found[0][0, 0], found[1]

    seconds, errors = [], []
    for structure in mkscale.synthesize(samples, shape=(48, 48, 48)):
        exact = c11(structure, 60)[0]

        def is_enough(iterations, structure=structure, exact=exact):
            return abs(c11(structure, iterations)[0] / exact - 1) <= TOLERANCE

        enough = bisect.bisect_left(range(32), True, lo=1, key=is_enough)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            (found,) = mkscale.effective_stiffness(structure[None], **MATERIAL, tol=TOLERANCE)
            times.append([time.perf_counter() - start, c11(structure, enough)[1]])
        seconds.append(np.median(times, axis=0))
        errors.append(abs(found / exact - 1))
    return *np.mean(seconds, axis=0), max(errors)


def record(program):
    """Three phases in slanted waves, so that no entry is 0. FANS needs even sizes."""
    i, j, k = np.ogrid[0 : 1 : 1 / 16, 0 : 1 : 1 / 12, 0 : 1 : 1 / 20]
    waves = [(i + j, 1), (j - k, 0.8), (i + 2 * k + 0.1, 0.6), (i + j + k + 0.3, 0.7)]
    height = sum(size * np.sin(2 * np.pi * turns) for turns, size in waves)
    structure = np.digitize(height, [-0.45, 0.55]).astype(np.uint8)
    solid = {"young": [2.4, 120, 30], "poisson": [0.35, 0.2, 0.1]}
    conductivity, spacing = [1, 50, 7], [1, 1.5, 0.8]
    thermal = "LinearThermalIsotropic", {"conductivity": conductivity}
    stiffness = run_fans(program, structure, elastic(**solid), MANDEL.T, 150, spacing)[0] @ MANDEL
    flux = run_fans(program, structure, thermal, np.eye(3), 150, spacing)[0]
    return {
        "grid": structure.shape,
        "structure": ["".join(map(str, plane.ravel())) for plane in structure],
        "spacing": spacing,
        "stiffness_tensor": {"material": solid, "value": stiffness.round(7).tolist()},
        "conductivity_tensor": {
            "material": {"conductivity": conductivity},
            "value": flux.round(7).tolist(),
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of FANS")
    found = record(parser.parse_args().program)
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    (Path(__file__).parents[1] / "physics/fans.json").write_text(f"{{\n{lines}\n}}\n")
