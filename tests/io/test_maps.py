import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from mkscale.errors import InputError
from mkscale.io.maps import require_mappable, write_map
from mkscale.io.options import ReadOptions
from mkscale.io.source import open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def scan(folder, shape, stride=None, **options):
    np.save(folder / "scan.npy", np.zeros(shape, np.uint8))
    return open_source(folder / "scan.npy", ReadOptions.of(options), stride=stride)


@pytest.mark.parametrize("counts", [(2, 5, 3), (3, 2, 4), (2, 3, 1), (1, 1, 1), (1, 2, 3), (4, 1)])
@pytest.mark.parametrize("names", [["E"], ["E", "low", "high µ"]])
def test_layers_become_labelled_channels(tmp_path, counts, names):
    source = scan(tmp_path, np.multiply(counts, 2), tile=[2] * len(counts))
    layers = {name: np.arange(source.samples) + 100 * n for n, name in enumerate(names)}
    write_map(tmp_path / "map.tif", source, layers)
    depth, height, width = (1, *counts)[-3:]
    with tifffile.TiffFile(tmp_path / "map.tif") as file:
        notes, page = file.imagej_metadata, file.pages.first
        assert (page.shape, page.dtype) == ((height, width), np.float32)
        assert (notes.get("slices", 1), notes.get("channels", 1)) == (depth, len(names))
        assert np.ravel(notes["Labels"]).tolist() == names * depth
        assert notes["min"] < notes["max"]
        assert notes["mode"] == "grayscale"
        planes = np.array([page.asarray() for page in file.pages])
    for number, values in enumerate(layers.values()):
        assert_array_equal(planes[number :: len(names)].ravel(), values)


@pytest.mark.parametrize(
    ("spacing", "voxel", "unit"),
    [
        ("0.7,0.4,0.3um", (0.7, 0.4, 0.3), "µm"),
        ("2Å", (2, 2, 2), "Å"),
        ("3e-9m", (3e-9, 3e-9, 3e-9), "m"),
        ("5,2,2", (5, 2, 2), None),
        (None, (1, 1, 1), None),
    ],
)
@pytest.mark.parametrize("tile", [(4, 6, 5), (6, 5)])
def test_each_pixel_lies_at_the_middle_of_its_tile(tmp_path, spacing, voxel, unit, tile):
    source = scan(tmp_path, (12, 13, 20), [3, 2, 7], tile=tile, spacing=spacing)
    require_mappable(source)
    write_map(tmp_path / "map.tif", source, {"number": np.arange(source.samples)})
    with tifffile.TiffFile(tmp_path / "map.tif") as file:
        notes, (across, down) = file.imagej_metadata, file.pages.first.resolution
        numbers, description = file.asarray(), file.pages.first.description
    assert description.isascii()
    assert "\\" not in description
    size = np.array([notes["spacing"], 1 / down, 1 / across])
    origin = [notes[f"{axis}origin"] for axis in "zyx"]
    for index, number in np.ndenumerate(numbers):
        middle = source.corners[int(number)] + np.divide((1, *tile)[-3:], 2)
        assert (np.add(index, 0.5) - origin) * size == pytest.approx(middle * voxel, 1e-7, 0)
    again = open_source(tmp_path / "map.tif", ReadOptions())
    assert (again.grid, again.spacing.unit) == (numbers.shape, unit)
    assert tuple(again.spacing) == pytest.approx(np.multiply(voxel, (3, 2, 7)), 1e-6, 0)


def test_a_wild_value_does_not_set_the_display_range(tmp_path):
    source, values = scan(tmp_path, (40, 40), tile=(2, 2)), np.linspace(1, 2, 400)
    values[7] = 1e6
    write_map(tmp_path / "map.tif", source, {"a": values, "b": -values})
    with tifffile.TiffFile(tmp_path / "map.tif") as file:
        assert file.imagej_metadata["Ranges"] == pytest.approx([1, 2, -2, -1], abs=0.02)


def test_what_a_map_cannot_state(tmp_path):
    with pytest.warns(UserWarning, match="no depth"):
        require_mappable(scan(tmp_path, (3, 4, 4), tile=(2, 2), spacing="2,2um"))
    with pytest.raises(InputError, match="another unit"):
        require_mappable(scan(tmp_path, (4, 4), tile=(2, 2), spacing="1e-11m"))
