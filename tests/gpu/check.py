"""Check the GPU's answers against the CPU's.

It needs only NumPy, SciPy, CuPy and array-api-compat, and no installation. The estimators are
checked too if scikit-learn is there, and a Dask cluster if that is.
"""

import argparse
import multiprocessing
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "workflow"))
sys.path.insert(0, str(Path(__file__).parents[1]))
warnings.filterwarnings("ignore", "LLVM cannot be used")

import mkscale  # noqa: E402
from mkscale.compute import machine  # noqa: E402
from mkscale.compute.arrays import is_cupy, to_host  # noqa: E402
from mkscale.compute.cuda.backend import Cuda  # noqa: E402
from mkscale.compute.host import Host  # noqa: E402
from mkscale.compute.packing import Packed, pack  # noqa: E402
from mkscale.compute.placement import Placement, place  # noqa: E402
from mkscale.model.pca_solver import FeatureMatrix, decompose, signed_components  # noqa: E402
from mkscale.model.response import Response  # noqa: E402
from mkscale.model.two_point import Statistics  # noqa: E402
from mkscale.study.jobs.check_node import import_faults, packages_of  # noqa: E402

TOLERANCE = 1e-4
PLAIN = {"correlations": [(0, 0)], "periodic": True, "cutoff": None}
SETTINGS = [{}, {"correlations": [(0, 1), (2, 2)]}, {"cutoff": 3}, {"periodic": False}]
SOLVERS = {  # one for each kind of element
    "stiffness": partial(mkscale.stiffness_tensor, young=[2.4, 120, 10], poisson=[0.35, 0.2, 0.3]),
    "stiffness with voids": partial(
        mkscale.effective_stiffness, young=[9, 0, 3], poisson=[0.3] * 3
    ),
    "conductivity": partial(mkscale.effective_conductivity, conductivity=[1, 50, 3]),
    "conductivity with voids": partial(mkscale.conductivity_tensor, conductivity=[1, 0, 3]),
    "tortuosity": partial(mkscale.tortuosity, phase=0, axis=1),
}


def sheared(x, **given):
    """A soft phase has joints as a void does, and held faces treat a shear in their own way."""
    materials = {"young": [110, 1, 50], "poisson": [0.3] * 3}
    strain = [0] * (3 * x.ndim - 7) + [1]
    return mkscale.elastic_fields(x, **materials, strain=strain, tol=1e-8, **given).stress


def flux(x, **given):
    return mkscale.conduction_fields(x, conductivity=[1, 9, 3], tol=1e-8, **given).flux


FIELDS = {"stress under shear, in float64": sheared, "flux, in float64": flux}


@dataclass(frozen=True)
class Cramped(Cuda):
    """As if the data were larger than the GPU."""

    def has_room(self, size):
        return False

    def batch_size(self, voxels):
        return 7


class Processes(Placement):
    """Workers without Dask. Each process keeps one block on the GPU, and all else is pickled."""

    def __init__(self, workers, x, make_block, *args):
        self._workers, chunks = workers, np.array_split(x, len(workers))
        pairs = zip(workers, chunks, strict=True)
        for kept in [worker.submit(keep, make_block, chunk, *args) for worker, chunk in pairs]:
            kept.result()
        groups = [[number] for number in range(len(workers))]
        super().__init__(["kept"] * len(workers), list(map(len, chunks)), groups)

    def call(self, step, *args, near=0):
        return self._workers[near].submit(on_kept, step, *args).result()


KEPT = []


def keep(make_block, *args):
    KEPT[:] = [make_block(*args)]


def on_kept(step, first, *args):
    is_kept = isinstance(first, list) and isinstance(first[0], str)
    return step(KEPT if is_kept else first, *args)


def pca(x, device, placing=place, **settings):
    """The steps of `TwoPointPCA.fit`, without scikit-learn's wrapping."""
    statistics = Statistics.checked(x.shape[1:], **PLAIN | settings)
    matrix = FeatureMatrix(x, statistics, device, placing=placing)
    result = decompose(matrix, 3, 1e-5, 200, np.random.RandomState(0))
    components = signed_components(matrix, result)
    return (
        result.singular_values,
        components.vectors,
        components.projection.for_samples(x, device)(x),
    )


def apart(found, expected):
    """As a share of the largest expected value. Infinite ones must be equal."""
    found, finite = to_host(found), np.isfinite(expected)
    if (found[~finite] != expected[~finite]).any():
        return np.inf
    return abs(found[finite] - expected[finite]).max() / abs(expected[finite]).max()


def fits(cupy, x, workers, all_settings):
    routes = {
        "from the host": (x, Cuda()),
        "packed": (Packed(pack(x, 2), x.shape[1:]), Cuda()),
        "on the GPU": (cupy.asarray(x), Cuda()),
        "larger than the GPU": (x, Cramped()),
    }
    if workers:
        routes[f"{len(workers)} workers on one GPU"] = x, Cuda(), partial(Processes, workers)
    for settings in all_settings:
        values, vectors, scores = pca(x, Host(), **settings)
        for name, route in routes.items():
            found = pca(*route, **settings)
            errors = abs(found[0] / values - 1).max(), *map(apart, found[1:], (vectors, scores))
            yield f"PCA, {name}, {settings}", np.max(errors), TOLERANCE
        there = mkscale.two_point(cupy.asarray(x[:9]), **settings)
        error = apart(there, mkscale.two_point(x[:9], **settings)) if is_cupy(there) else np.inf
        yield f"two_point, {settings}", error, 1e-12


def solves(cupy, x, solvers, spacing, limit):
    for boundary in ("periodic", "faces"):
        for name, solve in solvers.items():
            if boundary == "periodic" and "tortuosity" in name:
                continue
            given = {"spacing": spacing} | ({} if "tortuosity" in name else {"boundary": boundary})
            there = solve(cupy.asarray(x), **given)
            error = apart(there, solve(x, **given)) if is_cupy(there) else np.inf
            yield f"{name}, {boundary}", error, limit


def responses(x):
    for boundary in ("periodic", "faces"):
        response = Response(x.ndim - 1, 3, 3, None, boundary)
        error = apart(response.for_samples(x, Cuda())(x), response(x))
        yield f"response features, {boundary}", error, 1e-3


def estimators(cupy, x, has_workers):
    y = (x == 1).mean(axis=(1, 2, 3)) ** 2 + (x == np.roll(x, 2, 1)).mean(axis=(1, 2, 3))
    there, model = cupy.asarray(x), mkscale.PropertyModel(degree=2)
    expected = model.fit(x, y).predict(x)
    found = model.fit(there, cupy.asarray(y)).predict(there)
    yield "PropertyModel", apart(found, expected) if is_cupy(found) else np.inf, TOLERANCE
    is_real = isinstance(there.dtype, np.dtype)  # Dask cannot hold the arrays of a stand-in.
    if has_workers and is_real and not any(import_faults(packages_of("spectral"))):
        import dask.array as da

        from clusters import local_cluster

        with tempfile.TemporaryDirectory() as folder, local_cluster(2, 1, None, Path(folder)):
            lazy = da.from_array(there, chunks=(len(x) // 4, -1, -1, -1), asarray=False)
            blocks = model.fit(lazy, y).predict(lazy).to_delayed()
            found = np.concatenate([to_host(block.compute()) for block in blocks])
        yield "PropertyModel, CuPy blocks on Dask workers", apart(found, expected), TOLERANCE


def three_phases(count, grid):
    first, second = (mkscale.synthesize(count, shape=grid, seed=seed) for seed in (0, 1))
    return first * (1 + second)


def checks(cupy, samples, size, workers):
    odd, even = size | 1, size & ~1
    for grid in [(odd,) * 3, (even, even + 2, even), (3 * even, 3 * odd)]:
        x, name = three_phases(samples, grid), "×".join(map(str, grid))
        is_even = grid[0] == even
        spacing = None if is_even else (1, 1.5, 2)[: len(grid)]
        for what, *numbers in chain(
            fits(cupy, x, workers, SETTINGS[:1] if is_even else SETTINGS),
            # Each device is within 1e-4 of the exact answer, and a field within about √tol.
            solves(cupy, x[:5], SOLVERS, spacing, 2e-4),
            solves(cupy, x[:2].astype(int), FIELDS if is_even else {}, spacing, 2e-3),
            responses(x[:5]),
        ):
            yield f"{name}: {what}", *numbers
    if find_spec("sklearn"):
        yield from estimators(cupy, three_phases(samples, (odd,) * 3), bool(workers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=60, help="in each fit")
    parser.add_argument("--size", type=int, default=25, help="about that of each 3-D grid's axes")
    parser.add_argument("--no-study", action="store_true", help="skip what needs several workers")
    options = parser.parse_args()
    if (found := machine.find_gpus()).problem:
        sys.exit(f"Nothing was checked: {found.problem}.")
    if missing := ", ".join(import_faults(["array_api_compat", "scipy.fft"])):
        sys.exit(f"Nothing was checked: Python cannot import {missing}. Install that.")
    import cupy

    print(f"CuPy {cupy.__version__}; {found.devices[0]['model']}", flush=True)
    # A GPU in an exclusive mode takes only one process.
    count = 0 if options.no_study or found.obstacle(1, 2) else 2
    context, shares = multiprocessing.get_context("spawn"), []
    workers = [ProcessPoolExecutor(1, context) for _ in range(count)]
    for name, error, limit in checks(cupy, options.samples, options.size, workers):
        shares.append(error / limit)
        print(f"{'ok    ' if error <= limit else 'FAILED'} {name}: {error:.1e}", flush=True)
    passed, worst = sum(share <= 1 for share in shares), np.max(shares)
    print(f"{passed} of {len(shares)} checks passed. The worst error is {worst:.2g} of its limit.")
    sys.exit(bool(passed < len(shares)))


if __name__ == "__main__":
    main()
