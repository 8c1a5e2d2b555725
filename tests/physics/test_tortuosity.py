import pickle
import tracemalloc
from contextlib import suppress

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import tifffile
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from mkscale import tortuosity
from mkscale.errors import ConvergenceError, InputError
from mkscale.physics import solver as solvers
from mkscale.physics.solver import Watcher
from mkscale.physics.tortuosity import TortuositySolver


@pytest.fixture(params=["tuned", "plain"])
def either_path(request, monkeypatch):
    monkeypatch.setenv("MKSCALE_PLAIN", str(int(request.param == "plain")))


def by_direct_solve(pores, axis=0, spacing=None):
    """A network of resistors, whose last two nodes are the end faces."""
    spacing, count = spacing or [1] * pores.ndim, pores.sum()
    nodes = np.where(pores, pores.cumsum().reshape(pores.shape) - 1, -1)
    resistors = []
    for along, side in enumerate(spacing):
        layers = np.moveaxis(nodes, along, 0)
        resistors.append((layers[:-1], layers[1:], side**-2.0))
        if along == axis:
            resistors += [(layers[0], count, 2 / side**2), (layers[-1], count + 1, 2 / side**2)]
    table = np.hstack([np.reshape(np.broadcast_arrays(*three), (3, -1)) for three in resistors])
    *ends, weights = table[:, (table >= 0).all(axis=0)]
    one, other = np.array(ends, np.int32)
    links = sparse.csr_array((weights, (one, other)), (count + 2,) * 2)
    *clusters, inlet, outlet = connected_components(links := links + links.T)[1]
    if inlet != outlet:
        return np.inf
    free, potential = np.flatnonzero(clusters == inlet), np.r_[np.zeros(count + 1), 1]
    matrix = (sparse.diags_array(links.sum(axis=1)) - links).tocsr()[free]
    potential[free] = spsolve(matrix[:, free], -matrix @ potential, "MMD_AT_PLUS_A")
    conductance = weights @ (potential[one] - potential[other]) ** 2
    return count / (conductance * (pores.shape[axis] * spacing[axis]) ** 2)


def drawn(*rows):
    return np.array([[sign == "o" for sign in row] for row in rows])


def noise(grid, share, seed=0):
    return np.random.default_rng(seed).random(grid) < share


def serpentine(size):
    pores = np.zeros((size + 1, size), bool)
    pores[1::2] = pores[0::4, 0] = pores[2::4, -1] = True
    return pores


def maze(cells):
    """One path joins any two places."""
    rng, pores = np.random.default_rng(0), np.zeros((2 * cells + 1,) * 2, bool)
    pores[0, 1] = pores[1, 1] = pores[-1, -2] = True
    path, moves = [np.array([1, 1])], np.array([[0, 2], [2, 0], [0, -2], [-2, 0]])
    while path:
        near = [at for at in path[-1] + moves if 0 < min(at) <= max(at) < 2 * cells]
        if fresh := [at for at in near if not pores[*at]]:
            path.append(fresh[rng.integers(len(fresh))])
            pores[*path[-1]] = pores[*(path[-1] + path[-2]) // 2] = True
        else:
            path.pop()
    return pores


def chambers(grid, width):
    """Each wall has a hole of one voxel."""
    rng, pores = np.random.default_rng(0), np.ones(grid, bool)
    for wall in range(width, grid[0], width):
        pores[wall] = False
        pores[wall, *rng.integers(grid[1:])] = True
    return pores


def assert_within(tol, found, exact):
    """The conductance is found from above, so the tortuosity is found from below."""
    assert np.all(found <= np.multiply(exact, 1 + min(tol / 100, 1e-6)))
    assert np.all(found >= np.multiply(exact, 1 - tol))


@pytest.mark.parametrize("grid", [(7, 5), (6, 4, 5), (1, 3), (2, 1, 2)])
def test_straight_channels_have_1(grid, either_path):
    x = np.zeros((2, *grid), np.uint8)
    x[0, ..., 0] = x[1] = 2
    assert tortuosity(x, phase=2, spacing=[3, 1, 2][: len(grid)]) == pytest.approx([1, 1])


@pytest.mark.parametrize(("along", "across"), [(1, 1), (2, 1), (1, 5)])
def test_a_dog_leg_conducts_and_closed_pores_count_as_volume(along, across, either_path):
    pores = drawn("o....o", "oooo..", "...o..", "o..o..", "...o..")
    resistance = 5 * along**2 + 3 * across**2
    found = tortuosity(pores[None], phase=1, spacing=(along, across))
    assert found == pytest.approx([10 * resistance / (5 * along) ** 2], 1e-4)


@pytest.mark.parametrize(
    "pores",
    [drawn("o..", "o.o", "..o"), drawn("o.", "o.", ".o"), drawn("oo", "..", "oo"), drawn("..")],
    ids=["through the sides", "by a corner", "through the ends", "no pores"],
)
def test_no_path_gives_inf(pores):
    assert tortuosity(pores[None], phase=1) == [np.inf]
    assert tortuosity(np.stack([pores, pores], axis=-1)[None], phase=1) == [np.inf]


@pytest.mark.parametrize(
    "grid", [(15, 12), (8, 9, 7), (1, 9), (2, 9), (1, 1), (1, 6, 2), (2, 2, 2), (30, 1, 31)]
)
@pytest.mark.parametrize("sides", [(1, 1, 1), (1, 2.5, 1.2), (100, 1, 7)])
def test_every_axis_is_within_tol_of_a_direct_solve(grid, sides, either_path):
    pores, spacing = noise(grid, 0.75), sides[: len(grid)]
    exact = [by_direct_solve(pores, axis, spacing) for axis in range(len(grid))]
    assert_within(
        1e-4, TortuositySolver(len(grid), {"phase": 1}, spacing=spacing).solve(pores), exact
    )


HARD = {
    "barely crossing in 2-D": lambda: (noise((200, 200), 0.61), None),
    "barely crossing in 3-D": lambda: (noise((40, 40, 40), 0.33), None),
    "serpentine": lambda: (serpentine(160), None),
    "maze": lambda: (maze(50), None),
    "chambers in 2-D": lambda: (chambers((150, 120), 13), None),
    "chambers in 3-D": lambda: (chambers((90, 10, 10), 9), None),
    "long voxels": lambda: (noise((24, 24, 24), 0.5), (100, 1, 1)),
    "flat voxels": lambda: (noise((24, 24, 24), 0.5), (1, 100, 100)),
    "wide voxels": lambda: (noise((120, 120), 0.7), (1, 30)),
    "one layer": lambda: (noise((1, 90, 90), 0.7), (30, 1, 1)),
    "one line": lambda: (np.ones((9000, 1, 1), bool), None),
}


@pytest.mark.parametrize("name", HARD)
def test_tol_holds_where_diffusion_is_slow(name):
    pores, spacing = HARD[name]()
    exact = by_direct_solve(pores, 0, spacing)
    assert exact < np.inf
    for tol in (0.1, 1e-4, 1e-7):
        found = tortuosity(pores[None], phase=1, spacing=spacing, tol=tol)
        assert_within(tol, found, exact)


@pytest.mark.parametrize("pores", [serpentine(24), maze(12), chambers((30, 8, 8), 7)])
def test_tol_holds_in_the_plain_code_too(pores, monkeypatch):
    monkeypatch.setenv("MKSCALE_PLAIN", "1")
    for tol in (0.1, 1e-6):
        assert_within(tol, tortuosity(pores[None], phase=1, tol=tol), by_direct_solve(pores))


def test_the_tuned_flux_is_the_plain_one_and_its_mean_is_the_diffusivity(monkeypatch):
    pores, fields = noise((20, 23, 18), 0.6), []
    solver = TortuositySolver(3, {"phase": 1}, [2, 0], spacing=(2, 1, 1.3), tol=1e-9)
    for is_plain in "01":
        monkeypatch.setenv("MKSCALE_PLAIN", is_plain)
        shares, fluxes = [], {}
        found = solver.solve(pores, Watcher(shares.append, fluxes.__setitem__))
        assert shares == sorted(shares)
        assert 0 <= shares[0] < 0.5
        assert shares[-1] == 1
        means = [fluxes[case][axis].mean() for case, axis in enumerate([0, 2])]
        assert means == pytest.approx(pores.mean() / found, 1e-4)
        fields.append(np.stack([fluxes[0], fluxes[1]]))
    assert (fields[0].dtype, fields[0].shape) == (np.float32, (2, 3, *pores.shape))
    assert not fields[0][..., ~pores].any()
    np.testing.assert_allclose(*fields, atol=1e-3)


def test_the_flux_follows_a_dog_leg_and_is_0_without_a_path():
    fluxes, pores = {}, drawn("o...", "ooo.", "..o.")
    TortuositySolver(2, {"phase": 1}).solve(pores, Watcher(field=fluxes.__setitem__))
    along = [[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0, 1, 0]]
    across = [[0, 0, 0, 0], [0.5, 1, 0.5, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(fluxes[0], 3 / 5 * np.array([along, across]), atol=1e-3)
    assert not fluxes[1].any()


def test_the_electrode_has_taufactors_figure(data_folder):
    x = tifffile.imread(data_folder / "electrode.tiff")[None]
    assert tortuosity(x, phase=0, tol=1e-3) == pytest.approx([2.0776], 2e-3)


def test_threads_do_not_change_a_digit(monkeypatch):
    monkeypatch.setattr(solvers, "LARGE_VOXELS", 1)
    pores, solver = noise((60, 60, 60), 0.85), TortuositySolver(3, {"phase": 1}, [0])
    assert len({solver.solve(pores, threads=threads)[0] for threads in (1, 2, 5)}) == 1


@pytest.mark.parametrize(
    ("grid", "spacing", "share", "fields"),
    [
        ((64, 64, 64), None, 0.97, False),
        ((64, 64, 64), None, 0.4, False),
        ((64, 64, 64), None, 0.4, True),
        ((64, 64, 64), None, 0.97, True),
        ((64, 64, 64), (1, 3, 3), 0.97, False),
        ((500, 500), None, 0.97, False),
    ],
)
def test_the_estimate_of_memory_is_above_the_peak_and_near_it(grid, spacing, share, fields):
    pores, solver = noise(grid, share), TortuositySolver(len(grid), {"phase": 1}, [0], spacing)
    solver.solve(pores[:4])
    tracemalloc.start()
    try:
        solver.solve(pores, Watcher(field=(lambda *_: 0) if fields else None))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < solver.bytes_needed(grid, fields=fields) < 3 * peak  # It allows for float64.


def test_dask_stays_lazy_and_a_solver_can_be_sent():
    x = noise((3, 8, 9), 0.8)
    lazy = tortuosity(da.from_array(x, chunks=(2, 4, 9)), phase=1, axis=1)
    assert isinstance(lazy, da.Array)
    assert list(lazy.compute()) == list(tortuosity(x, phase=1, axis=1))
    solver = TortuositySolver(2, {"phase": 1})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(solver))(x), solver(x))


def test_the_plain_code_runs_on_any_device():
    pores, device = chambers((7, 4, 3), 3), array_api_strict.Device("device1")
    there = array_api_strict.asarray(pores, device=device)
    found = tortuosity(there[None, ...], phase=1, spacing=(1, 2, 1), tol=1e-6)
    assert float(found[0]) == pytest.approx(by_direct_solve(pores, 0, (1, 2, 1)))
    assert found.device == device


def test_too_few_iterations_raise(either_path):
    with pytest.raises(ConvergenceError, match=r"in 2 iterations.*`max_iter`"):
        tortuosity(serpentine(40)[None], phase=1, max_iter=2)


def test_rounding_with_extreme_voxels_is_not_passed_off_as_converged():
    pores, spacing = noise((30, 17), 0.8), (1e4, 1.4)
    with suppress(ConvergenceError):
        found = tortuosity(pores[None], phase=1, spacing=spacing)
        assert found == pytest.approx([by_direct_solve(pores, 0, spacing)], 1e-4)
    assert tortuosity(pores[None] | True, phase=1, spacing=(1e5, 1.4)) == pytest.approx([1])


def test_a_tol_below_rounding_is_given_up_soon():
    with pytest.raises(ConvergenceError, match=r"in \d\d? iterations"):
        tortuosity(noise((1, 40, 40), 0.8), phase=1, tol=1e-40)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"phase": phase} for phase in (-1, 0.5, "0", None, 85, 255, [], [0, 2], [0, 0.5])),
        *({"axis": axis} for axis in (2, -1, None)),
        {"spacing": (1, 2, 3)},
        {"spacing": (1, 0)},
        {"tol": 0},
        {"max_iter": 0},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(InputError, match=f"`{next(iter(wrong))}`"):
        tortuosity(noise((1, 4, 5), 0.5).astype(np.uint8), **{"phase": 1} | wrong)


def test_several_phases_conduct_as_one():
    x = np.random.default_rng(0).integers(0, 4, (3, 9, 8, 7))
    expected = [by_direct_solve(one != 2) for one in x]
    assert tortuosity(x, phase=[3, 0, 1]) == pytest.approx(expected, 1e-4)
    columns = TortuositySolver(3, {"phase": [3, 0, 1]}, [0]).label(x)
    assert columns["diffusivity1"] == pytest.approx((x != 2).mean((1, 2, 3)) / expected, 1e-4)


def test_some_samples_may_lack_the_phase_but_not_all():
    x = drawn("o.", "o.")[None]
    assert tortuosity(x * 0, phase=1) == tortuosity(x | True, phase=0) == [np.inf]
    assert tortuosity(x * 255, phase=255) == pytest.approx([1])
    some = np.concatenate([x * 1, x * 2])
    for structures in some, da.from_array(some, chunks=(1, 2, 2)):
        assert np.asarray(tortuosity(structures, phase=2)) == pytest.approx([np.inf, 1])
    for structures, phase in [(x * 255, 1), (x, 2), (x * 1, 2), (da.from_array(some), 3)]:
        with pytest.raises(InputError, match=f"`phase` is {phase}"):
            np.asarray(tortuosity(structures, phase=phase))


def test_the_commands_solver_trusts_a_phase_that_one_of_many_samples_lacks():
    assert TortuositySolver(2, {"phase": 0}, [0]).solve(np.full((3, 3), 39)).tolist() == [np.inf]
