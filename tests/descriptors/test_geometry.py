"""Areas, lines, sizes, clusters and paths, against closed forms and brute force."""

import math
import tracemalloc
from collections import Counter
from itertools import permutations, product

import networkx as nx
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from mkscale import describe
from mkscale.descriptors import thickness
from mkscale.descriptors.interfaces import area, triple_line
from mkscale.plotting.description import radial_correlations


def centres(grid, spacing=None):
    """Each voxel's place from the middle of the grid, shaped (*grid, axes)."""
    places = np.moveaxis(np.indices(grid), 0, -1) + 0.5 - np.array(grid) / 2
    return places * (spacing or 1)


def ball(radius, spacing, seed):
    grid = [int(2 * radius / step) + 8 for step in spacing]
    offset = np.random.default_rng(seed).random(len(grid)) * spacing
    return (np.linalg.norm(centres(grid, spacing) - offset, axis=-1) < radius).astype(np.uint8)


def noise(grid, seed, phases=2, width=1.0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=grid), width)
    return np.digitize(field, np.quantile(field, np.arange(1, phases) / phases)).astype(np.uint8)


def row(structure, **options):
    return describe(structure[None], **options).iloc[0]


@pytest.mark.parametrize(
    ("radius", "spacing"),
    [(5, (1, 1, 1)), (9.3, (1, 1, 1)), (4, (0.2,) * 3), (15, (3, 1, 1)), (6, (1, 1)), (40, (1, 4))],
)
def test_a_sphere_has_its_area_and_its_diameter(radius, spacing):
    surface = 4 * math.pi * radius**2 if len(spacing) == 3 else 2 * math.pi * radius
    for seed in range(2):
        found = row(x := ball(radius, spacing, seed), spacing=spacing)
        assert found["area01"] * x.size * math.prod(spacing) == pytest.approx(surface, 0.03)
        assert found["size1_d50"] == pytest.approx(2 * radius, abs=2 * max(spacing))
        assert found["size1_d10"] > found["size1_d90"] - 2 * max(spacing)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 1, 1), (1, 1, 4), (1, 1), (1, 3)])
def test_a_plane_has_its_area_at_any_tilt(spacing):
    rng, sides = np.random.default_rng(0), np.array(spacing)
    grid = (110, *[48] * (len(sides) - 1))
    special = [[0, 0], [1, 0], [1, 1], [0.5, 0]]
    for tilts in [*np.array(special), *rng.random((12, 2)) ** 2]:  # in voxels
        slopes = tilts[: len(sides) - 1] * sides[0] / sides[1:]
        x = (centres(grid, spacing) @ [1, *-slopes] > 0.1).astype(np.uint8)
        expected = math.prod(48 * sides[1:]) * math.hypot(1, *slopes)
        assert area(x, (0, 1), spacing) == pytest.approx(expected, 0.03)


def test_a_wall_of_one_voxel_has_both_its_sides_and_keeps_its_neighbours_apart():
    x = np.zeros((20, 9, 8), np.uint8)
    x[10], x[11:] = 1, 2
    found = row(x)
    assert list(found[["area01", "area12", "area02", "line012"]]) == pytest.approx(
        [1 / 20, 1 / 20, 0, 0]
    )


def test_tiles_have_the_area_of_the_whole_on_average():
    x = noise((48, 48, 48), 0, width=2)
    tiles = x.reshape(3, 16, 3, 16, 3, 16).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 16, 16, 16)
    in_tiles = sum(area(tile, (0, 1), (1, 1, 1)) for tile in tiles)
    assert in_tiles == pytest.approx(area(x, (0, 1), (1, 1, 1)), 0.015)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_three_blocks_meet_in_one_line(order):
    x = np.zeros((10, 12, 14), np.uint8)
    x[4:, :5], x[4:, 5:] = 1, 2
    found = row(x.transpose(order), spacing=np.array([2, 3, 0.5])[list(order)])
    volume = 20 * 36 * 7
    expected = {"line012": 7, "area01": 15 * 7, "area02": 21 * 7, "area12": 12 * 7}
    assert dict(found[list(expected)] * volume) == pytest.approx(expected, 1e-5)
    assert row(x[..., 0], spacing=(2, 3))["line012"] == pytest.approx(1 / (20 * 36))


@pytest.mark.parametrize("slopes", [(0.3, 0.1), (0.7, 0.7), (1, 0), (0.05, 0.5)])
def test_a_tilted_triple_line_has_its_length(slopes):
    z, y, x = np.moveaxis(centres((60, 80, 80)), -1, 0)
    angles = np.arctan2(y - slopes[0] * z - 0.13, x - slopes[1] * z - 0.21)
    wedges = ((angles + 0.4) // (2 * math.pi / 3) % 3).astype(np.uint8)
    expected = 60 * math.hypot(1, *slopes)
    assert triple_line(wedges, (0, 1, 2), (1, 1, 1)) == pytest.approx(expected, 0.08)


@pytest.mark.parametrize("thick", [1, 2, 5, 8, 17, 40])
@pytest.mark.parametrize("axis", range(3))
def test_a_slab_has_its_thickness(thick, axis):
    x = np.zeros((thick + 6, 5, 7), np.uint8)
    x[3:-3] = 1
    found = row(np.moveaxis(x, 0, axis), spacing=np.roll([0.5, 0.5, 1.5], axis))
    assert list(found.filter(like="size1")) == [thick / 2] * 3


def thickness_by_brute_force(x, phase, steps, outside):
    places = np.argwhere(own := x == phase)
    walls = ~own & (x != outside)
    diameters = np.rint(2 * cdist(places * steps, np.argwhere(walls) * steps).min(axis=1))
    for index, place in enumerate(places):
        for axis, at in enumerate(place):
            ends = np.flatnonzero(walls[*place[:axis], :, *place[axis + 1 :]])
            if ends.size and ends[0] < at < ends[-1]:
                chord = ends[ends > at][0] - ends[ends < at][-1] - 1
                diameters[index] = min(diameters[index], round(chord * steps[axis]))
    covers = cdist(places * steps, places * steps) < diameters / 2 + 0.25
    return Counter((covers * diameters).max(axis=1).tolist())


@pytest.mark.parametrize("by_distance", [False, True])
@pytest.mark.parametrize(
    ("grid", "steps"),
    [
        ((9, 6, 70), (1, 1, 1)),
        ((8, 15, 14), (2.3, 1, 1.4)),
        ((20, 135), (1, 1)),
        ((30, 25), (1, 3)),
    ],
)
def test_local_thickness_is_the_largest_ball_that_covers_a_voxel(
    grid, steps, by_distance, monkeypatch
):
    monkeypatch.setattr(thickness, "_MOST_DRAWN_RADIUS", 0 if by_distance else 48)
    for phases in 3, 2:  # With two, the third value is the outside.
        x = noise(grid, phases, 3, width=2)
        found = thickness.size_counts(x, phases, np.array(steps, float), 1, map)
        assert found == [thickness_by_brute_force(x, p, steps, phases) for p in range(phases)]


def graph_of(pores, spacing):
    """Voxels are joined if they share a face, or if such moves in some order lead to a diagonal."""
    faces, moves = nx.Graph(), nx.Graph()
    voxels = set(map(tuple, np.argwhere(pores).tolist()))
    faces.add_nodes_from(voxels)
    for voxel, move in product(voxels, product((-1, 0, 1), repeat=pores.ndim)):
        parts = [part for part in np.diag(move) if part.any()]
        routes = (voxel + np.cumsum(order, axis=0) for order in permutations(parts))
        if parts and any(voxels >= set(map(tuple, route.tolist())) for route in routes):
            other = tuple(np.add(voxel, move).tolist())
            moves.add_edge(voxel, other, weight=np.linalg.norm(np.multiply(move, spacing)))
            if len(parts) == 1:
                faces.add_edge(voxel, other)
    return faces, moves


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.5, 1.7, 1), (1, 1), (3, 1)])
def test_clusters_and_paths_are_those_of_the_voxels_graph(spacing):
    grid = (6, 7, 5) if len(spacing) == 3 else (13, 17)
    x = (np.random.default_rng(1).random(grid) < 0.64).astype(np.uint8)
    found = row(x, spacing=spacing)
    assert np.isfinite(found.filter(like="path")).any()
    for phase in 0, 1:
        faces, moves = graph_of(x == phase, spacing)
        clusters = list(nx.connected_components(faces))
        assert found[f"clusters{phase}"] == len(clusters)
        for axis, size in enumerate(grid):
            joining = [one for one in clusters if {0, size - 1} <= {voxel[axis] for voxel in one}]
            voxels, name, path = set().union(*joining), f"{phase}_{axis + 1}", math.inf
            assert found[f"percolating{name}"] == pytest.approx(len(voxels) / len(faces))
            if voxels:
                first, last = ([v for v in voxels if v[axis] == end] for end in (0, size - 1))
                lengths = nx.multi_source_dijkstra_path_length(moves, last)
                path = (np.mean([lengths[one] for one in first]) / spacing[axis] + 1) / size
            assert found[f"path{name}"] == pytest.approx(path, 1e-5)


def test_no_path_slips_through_a_diagonal_wall():
    x = 1 - np.eye(12, dtype=np.uint8)
    assert row(x[:, 1:-1])["path1_2"] < row(x[1:-1])["path1_1"] + 1e-6 < math.inf
    assert list(row(x)[["clusters0", "clusters1", "path0_1", "path1_1"]]) == [12, 2, np.inf, np.inf]


def test_the_radial_correlation_counts_the_pairs_within_the_specimen():
    x, spacing = noise((8, 16, 16), 0, 3), (2, 1, 1)
    places = np.argwhere(x < 2) * spacing
    rings, own = np.ceil((apart := cdist(places, places)) / 2), (x == 0)[x < 2]
    distances, (shares,) = radial_correlations([x == 0], x < 2, spacing)
    assert distances == pytest.approx([apart[rings == ring].mean() for ring in range(3)])
    assert shares == pytest.approx([np.outer(own, own)[rings == ring].mean() for ring in range(3)])


@pytest.mark.parametrize(
    ("grid", "width"), [((3, 400, 400), 2), ((80, 80, 80), 0), ((700, 700), 0)]
)
def test_the_estimate_of_memory_covers_thin_and_noisy_samples(grid, width, monkeypatch):
    x = noise(grid, 0, width=width)[None]
    tracemalloc.start()
    describe(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr("mkscale.compute.machine.free_memory", lambda: peak)
    with pytest.raises(ValueError, match="needs about"):
        describe(x)
