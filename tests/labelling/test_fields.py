"""The files of `--fields`, as VTK reads them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from commands import run
from mkscale import synthesize

xml = pytest.importorskip("vtkmodules.vtkIOXML")
support = pytest.importorskip("vtkmodules.util.numpy_support")
pytestmark = pytest.mark.usefixtures("folder")


def solved(structure, *options, name="a.npy"):
    """The image, its cells' arrays shaped (*grid, components), and the table's last row."""
    Path("scans").mkdir()
    np.save("scans/a.npy", structure)
    run("label", "scans", *options, "--fields=fields", "-o", "out.csv")
    reader = xml.vtkXMLImageDataReader()
    reader.SetFileName(f"fields/{name}.vti")
    reader.Update()
    image = reader.GetOutput()
    grid = [points - 1 for points in image.GetDimensions()[::-1] if points > 1]
    cells = image.GetCellData()
    arrays = {
        cells.GetArrayName(n): support.vtk_to_numpy(cells.GetArray(n)).reshape(*grid, -1)
        for n in range(cells.GetNumberOfArrays())
    }
    return image, arrays, pd.read_csv("out.csv").iloc[-1]


def test_the_mean_stress_is_a_column_of_the_tensor_in_paraviews_order():
    structure = synthesize(1, shape=(3, 5, 7))[0]
    options = "--property=stiffness", "--young=1,9", "--spacing=3,2,1um", "--tol=1e-9"
    image, arrays, row = solved(structure, *options)
    assert (image.GetDimensions(), image.GetSpacing()) == ((8, 6, 4), (1, 2, 3))
    np.testing.assert_array_equal(arrays["phase"][..., 0], structure)
    for case, name in enumerate(["11", "22", "33", "23", "13", "12"], 1):
        # With x as grid axis 2, xx, yy, zz, xy, yz and xz are these entries.
        expected = [row[f"C{min(case, n)}{max(case, n)}"] for n in (3, 2, 1, 4, 6, 5)]
        mean = arrays[f"stress_{name}"].mean(axis=(0, 1, 2))
        np.testing.assert_allclose(mean, expected, atol=2e-4)
        strain = [(n == case) / (1 if n < 4 else 2) for n in (3, 2, 1, 4, 6, 5)]
        np.testing.assert_allclose(arrays[f"strain_{name}"].mean(axis=(0, 1, 2)), strain, atol=1e-5)


def test_plane_strain_has_a_stress_across_the_plane():
    _, arrays, _ = solved(np.zeros((3, 4)), "--property=stiffness", "--young=2.5", "--poisson=0.25")
    np.testing.assert_allclose(arrays["stress_11"][1, 2], [1, 3, 1, 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(arrays["strain_11"][1, 2], [0, 1, 0, 0, 0, 0], atol=1e-6)


def test_a_tile_lies_at_its_place_and_its_flux_follows_its_layers():
    layers = np.indices((8, 12))[1] % 2
    options = "--property=conductivity", "--conductivity=1,3", "--tile=4,6", "--spacing=0.5"
    image, arrays, _ = solved(layers, *options, name="a.npy@4_6")
    assert image.GetBounds() == (3, 6, 2, 4, 0, 0)
    np.testing.assert_allclose(arrays["flux_1"][0, :2], [[0, 1, 0], [0, 3, 0]], atol=1e-4)
    np.testing.assert_allclose(arrays["flux_2"][0, :2], [[1.5, 0, 0]] * 2, atol=1e-4)


def test_only_a_crossing_channel_has_a_flux():
    channel = np.indices((3, 4, 5))[2] == 1
    _, arrays, _ = solved(channel, "--property=tortuosity", "--phase=1", "--axis=0,2")
    np.testing.assert_allclose(arrays["flux_1"], channel[..., None] * [0, 0, 1], atol=1e-4)
    assert not arrays["flux_3"].any()
