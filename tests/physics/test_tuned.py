"""The compiled path against the plain one, and what a sample may take of the machine."""

import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import numpy as np
import pytest

from mkscale import conductivity_tensor, effective_stiffness, stiffness_tensor, synthesize
from mkscale.compute.kernels.fourier import hartley
from mkscale.compute.machine import Team
from mkscale.physics import solver, tensor, tuned
from mkscale.physics.conductivity import ConductivitySolver
from mkscale.physics.mesh import Mesh
from mkscale.physics.plain import PlainProblem
from mkscale.physics.solver import Watcher
from mkscale.physics.stiffness import StiffnessSolver
from oracles import random_structures

MATERIAL = {"young": [2.4, 120], "poisson": [0.3, 0.3]}
GRID = 16, 12, 20  # Tests share it, and so its kernels.


@pytest.mark.parametrize("size", [1, 2, 3, 17, 29, 48, 51, 58, 124, 256])
def test_the_hartley_transform_equals_numpys(size):
    lines = np.random.default_rng(0).standard_normal((size, 24), np.float32)
    spectra, transform = np.fft.fft(lines, axis=0), hartley(size, 8)
    scratch = np.empty(transform.scratch_size, np.float32)
    transform.kernel(lines, transform.tables[0], scratch, 24, 0, 3, 0, 3)
    np.testing.assert_allclose(lines, spectra.real - spectra.imag, atol=2e-6 * size)


@pytest.mark.parametrize("size", [2, 3, 4, 18, 30, 32, 33, 49, 52, 125, 257, 258, 1025])
@pytest.mark.parametrize(("sign", "wave"), [(1, np.cos), (-1, np.sin)])
def test_that_of_a_mirrored_line_is_a_sum_of_cosines_or_sines(size, sign, wave):
    lines = np.random.default_rng(0).standard_normal((size, 24), np.float32)
    expected = 2 * wave(np.pi / (size - 1) * np.outer(range(size), range(size))) @ lines
    transform = hartley(size, 8, is_mirrored=True)
    scratch = np.empty(transform.scratch_size, np.float32)
    transform.kernel(lines, transform.tables[sign], scratch, 24, 0, 3, 0, 3)
    np.testing.assert_allclose(lines, expected, atol=2e-6 * size)
    assert lines[[0, -1]].any() == (sign > 0)


def two_iterations(problem, load):
    search, energies = problem.start(load)
    numbers = list(energies)
    for keep in (0, 0.3):
        numbers += [*search.precondition(), *search.turn([keep])]
        search.advance([numbers[-2] / numbers[-1]])
    balance = problem.balance(load)
    on_grid, *openings = (np.from_dlpack(part).ravel() for part in balance.forces)
    # Opening 0 stands for none.
    forces = np.concatenate([on_grid, *(one[balance.stress.shape[1] :] for one in openings)])
    return [*numbers, *balance.energy, *balance.stress.ravel()], forces


@pytest.mark.parametrize(
    ("grid", "dtype", "lanes", "values"),
    [
        ((9, 8), np.float32, 8, [1, 5]),
        ((3, 4, 16), np.float32, 8, [0, 5]),
        ((29, 17), np.float64, 16, [1, 5, 0]),
        ((2053, 3), np.float32, 8, [0, 5]),
        ((6, 1, 2), np.float64, 8, [1, 5]),
        ((3, 8, 29), np.float32, 16, [1, 5, 0, 2, 9, 3]),
        ((1, 9, 17), np.float64, 8, [1, 5, 0, 2, 9, 3]),
    ],
)
@pytest.mark.parametrize("boundary", ["periodic", "faces"])
def test_each_step_equals_the_plain_one(grid, dtype, lanes, values, boundary, monkeypatch):
    monkeypatch.setattr(tuned, "widest_lanes", lambda: lanes)
    x, dims = random_structures(1, grid, phases=len(values)), len(grid)
    poisson, spacing = np.linspace(0.1, 0.4, len(values)), (1, 2.5, 2)[:dims]
    for one in (
        StiffnessSolver(dims, {"young": values, "poisson": poisson}, spacing=spacing),
        ConductivitySolver(dims, {"conductivity": values}),
    ):
        element, load = one.under(boundary).element, one.loads[-1]
        plain = PlainProblem(Mesh(array_api_strict.asarray(x), element), dtype)
        numbers, forces = two_iterations(plain, load)
        with Team(3) as team:
            found = two_iterations(tuned.TunedProblem(Mesh(x, element), dtype, team), load)
        np.testing.assert_allclose(found[0], numbers, atol=1e-5 * numbers[0])
        np.testing.assert_allclose(found[1], forces, atol=1e-4)


@pytest.mark.parametrize(("values", "tol"), [([2, 100], 1e-4), ([0, 1], 1e-4), ([1, 1e5], 1e-9)])
def test_whole_solves_equal_the_plain_ones(values, tol, monkeypatch):
    x = synthesize(1, shape=GRID, volume_fraction=(0.8, 0.8))

    def tensors():
        stiffness = StiffnessSolver(3, {"young": values, "poisson": [0.3, 0.2]}, [0, 2], tol=tol)(x)
        return stiffness, conductivity_tensor(x, conductivity=values, tol=tol)

    found = tensors()
    monkeypatch.setenv("MKSCALE_PLAIN", "1")
    monkeypatch.delattr(tuned, "TunedProblem")
    for ours, plain in zip(found, tensors(), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=0, atol=tol * plain[0].diagonal().min())


def test_a_thin_path_between_voids_is_solved_to_tol():
    """It conducts too little for float32, in which the solver starts."""
    x = np.zeros((1, *GRID), bool)
    x[:, 2:14, 3:, 3:] = x[:, :, 0, 0] = True
    x[:, :, -1] = x[..., -1] = False
    found = conductivity_tensor(x, conductivity=[0, 1])
    np.testing.assert_allclose(found[0], np.diag([1 / 240, 0, 0]), rtol=1e-4)


def test_neither_threads_nor_a_temporary_file_change_the_answer(monkeypatch):
    (x,), stiffness = synthesize(1, shape=GRID), StiffnessSolver(3, MATERIAL)
    small, sizes = stiffness.solve(x), []
    monkeypatch.setattr(solver, "LARGE_VOXELS", x.size)
    monkeypatch.setattr(tensor, "IN_MEMORY_BYTES", 20 * x.size)
    monkeypatch.setattr(solver, "Team", lambda size: sizes.append(size) or Team(size))
    alone, shared = stiffness.solve(x, threads=1), stiffness.solve(x, threads=5)
    assert sizes == [1, 5]
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_array_equal(alone, small)


def test_large_samples_of_one_thread_each_are_solved_side_by_side(monkeypatch):
    monkeypatch.setattr(solver, "LARGE_VOXELS", 1)
    one, both = (
        ConductivitySolver(2, {"conductivity": [1, 2]}, [0]),
        threading.Barrier(2, timeout=30),
    )
    watcher = Watcher(field=lambda *_: both.wait())
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda n: one.solve(np.full((3, 3), n), watcher, threads=1), (0, 1))
        assert np.ravel(list(found)) == pytest.approx([1, 2])


@pytest.mark.parametrize("plain", ["", "1"])
@pytest.mark.parametrize("fields", [False, True])
@pytest.mark.parametrize(
    "one",
    [
        StiffnessSolver(3, MATERIAL, axes=[0, 1], tol=0.5),
        ConductivitySolver(3, {"conductivity": [1, 90]}, tol=1e-6),
    ],
    ids=["stiffness", "conductivity"],
)
def test_the_estimate_of_memory_is_close_above_the_peak(one, fields, plain, monkeypatch):
    monkeypatch.setenv("MKSCALE_PLAIN", plain)
    x, watcher = np.indices((48, 48, 48))[0] < 24, Watcher(field=(lambda *_: 0) if fields else None)
    one.solve(x)  # This compiles.
    tracemalloc.start()
    one.solve(x, watcher)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < one.bytes_needed(x.shape, fields=fields) < 1.5 * peak


def test_a_sample_that_cannot_fit_is_refused_with_the_estimate():
    x = np.broadcast_to(np.uint8(0), (1, 5000, 5000, 5000))
    with pytest.raises(ValueError, match=r"5000×5000×5000 .* needs about [\d.]+ GB .* `tile`"):
        stiffness_tensor(x, **MATERIAL)


def test_without_llvm_the_plain_path_answers():
    code = f"""if True:
        import sys
        sys.modules["llvmlite"] = None
        import mkscale
        x = mkscale.synthesize(3, shape=(16, 16, 16))
        mkscale.two_point(x)
        print(*mkscale.effective_stiffness(mkscale.synthesize(1, shape={GRID}), **{MATERIAL}))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr.count("LLVM cannot be used") == 1
    expected = effective_stiffness(synthesize(1, shape=GRID), **MATERIAL)
    assert [float(done.stdout)] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("weak", [1e-7, 1e-9, 1e-12])
def test_a_phase_that_is_nearly_void(weak):
    x = np.zeros((1, *GRID), bool)
    x[:, :4] = True
    found = effective_stiffness(x, young=[1, weak], poisson=[0, 0])
    assert found == pytest.approx([1 / (0.75 + 0.25 / weak)], rel=1e-4, abs=0)
