"""VTK's image data, with its values on the cells or on the points."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats.base import Index, Orientation, StoredArray, by_axes, padded
from mkscale.io.options import ReadOptions


def open_vti(path: Path, options: ReadOptions) -> StoredArray:
    reader = _reader(path)
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 100))
        if b"</VTKFile>" not in file.read():  # VTK would fill the rest with stray memory.
            raise ValueError("it is cut short")
    arrays = {
        f"{place.lower()}s/{name}": (place, name)
        for place in ("Cell", "Point")
        for number in range(getattr(reader, f"GetNumberOf{place}Arrays")())
        if (name := getattr(reader, f"Get{place}ArrayName")(number)) != "vtkGhostType"
    }
    key = options.without_picks().choose_key(path, list(arrays))
    place, name = arrays[key]
    grid = _grid(_whole_extent(reader), place)
    _require_filled(reader, place)
    corner = _take(path, place, name, (slice(1),) * 3)
    take = partial(_take, path.absolute(), place, name)
    facts, image = reader.GetOutputInformation(0), reader.GetOutput()
    spacing, directions = facts.Get(image.SPACING()), facts.Get(image.DIRECTION())
    orientation = Orientation.of((np.reshape(directions, (3, 3)) * spacing).T)
    shape = (*grid, corner.shape[-1])
    array = StoredArray(f"'{key}' in {path}", shape, corner.dtype, take, orientation=orientation)
    sizes = {axis: (abs(size), None) for axis, size in zip("xyz", spacing, strict=True)}
    return by_axes(array, "zyxc", options, sizes)


def _reader(path: Path) -> Any:
    try:
        from vtkmodules.vtkIOXML import vtkXMLImageDataReader
    except ImportError:
        raise InputError(
            f"{path} needs VTK, which is large and so optional. Get it with: pip install vtk "
            "(or conda's vtk-base, which for --sdm conda goes into envs/cpu.yaml)."
        ) from None
    reader = vtkXMLImageDataReader()
    reader.SetFileName(str(path))
    _run(reader, reader.UpdateInformation)
    return reader


def _run(reader: Any, step: Any, *arguments: Any) -> None:
    """Run a step, and raise its error. VTK only tells its observers, and goes on."""
    from vtkmodules.vtkCommonCore import vtkOutputWindow

    faults = []
    watched = [reader, reader.GetExecutive(), vtkOutputWindow.GetInstance()]
    tags = [part.AddObserver("ErrorEvent", lambda *_: faults.append(True)) for part in watched]
    step(*arguments)
    for part, tag in zip(watched, tags, strict=True):
        part.RemoveObserver(tag)
    if faults:
        raise ValueError("it is cut short, damaged or not image data")


def _whole_extent(reader: Any) -> np.ndarray:
    """Return the first and the last point along z, y and x."""
    extent = reader.GetOutputInformation(0).Get(reader.GetExecutive().WHOLE_EXTENT())
    return np.reshape(extent, (3, 2))[::-1]


def _grid(extent: np.ndarray, place: str) -> list[int]:
    points = extent[:, 1] - extent[:, 0] + 1
    return (points if place == "Point" else np.maximum(points - 1, 1)).tolist()


def _require_filled(reader: Any, place: str) -> None:
    """Refuse pieces that leave a gap, where VTK would leave stray memory."""
    image = reader.GetXMLParser().GetRootElement().FindNestedElementWithName("ImageData")
    elements = map(image.GetNestedElement, range(image.GetNumberOfNestedElements()))
    extents = [one.GetAttribute("Extent").split() for one in elements if one.GetName() == "Piece"]
    whole = _whole_extent(reader)
    boxes = np.array(extents, int).reshape(-1, 3, 2)[:, ::-1] - whole[:, :1]
    # A box now ends after its last value. Along a flat axis, one point makes one cell.
    boxes[..., 1] += (whole[:, 0] == whole[:, 1]) | (place == "Point")
    # The boxes' faces cut the grid into blocks, which are far fewer than its voxels.
    edges = [
        np.union1d(boxes[:, axis].clip(0, size), [0, size])
        for axis, size in enumerate(_grid(whole, place))
    ]
    filled = np.zeros([len(along) - 1 for along in edges], bool)
    for box in boxes:
        starts, stops = np.transpose(list(map(np.searchsorted, edges, box)))
        filled[tuple(map(slice, starts, stops))] = True
    if not filled.all():
        raise ValueError("its pieces do not fill its WholeExtent")


def _take(path: Path, place: str, name: str, index: Index) -> np.ndarray:
    from vtkmodules.util.numpy_support import vtk_to_numpy

    reader = _reader(path)
    for kind in ("Cell", "Point"):
        getattr(reader, f"Get{kind}DataArraySelection")().DisableAllArrays()
    getattr(reader, f"Set{place}ArrayStatus")(name, 1)
    whole = _whole_extent(reader)
    index = padded(index, 4)
    wanted = [range(size)[part] for size, part in zip(_grid(whole, place), index, strict=False)]
    # A cell ends at the next point.
    ends = [(part.start, part.stop if place == "Cell" else part.stop - 1) for part in wanted]
    extent = np.minimum(whole[:, :1] + ends, whole[:, 1:])
    _run(reader, reader.UpdateExtent, extent[::-1].ravel().tolist())
    values = vtk_to_numpy(getattr(reader.GetOutput(), f"Get{place}Data")().GetArray(name))
    return values.reshape(*map(len, wanted), -1)[..., index[3]]
