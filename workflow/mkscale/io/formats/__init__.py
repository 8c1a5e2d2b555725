"""The registry of file formats. A format is one module of this package and one line of FORMATS.

`--help` loads this module, so a reader and its library are imported only when a file needs them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal


@dataclass(frozen=True)
class Format:
    """A file format, with all that the rest of mkscale needs to know about it."""

    name: str  # for help and errors
    suffixes: str  # separated by spaces
    reader: str  # "module.function", which takes a path and ReadOptions and gives a StoredArray
    holds: Literal["image", "text", "array", "arrays"] = "image"  # An array may hold targets too.
    export: bool = False  # Beside other formats, its files are often previews or copies.
    lossy: bool = False
    bare: bool = False  # Its files do not state their type, so `dtype` does.
    header: str | None = None  # the suffix of its files whose data lies in other files
    folder: str = ""  # If it is stored as a folder, one of these files marks it.
    names: str | None = None  # "module.function", which reads arrays that may name the samples
    skips: str | None = None  # what its files may hold that is not read


_HDF5: dict[str, Any] = {"holds": "arrays", "names": "hdf5.read_by_size"}
FORMATS = (
    Format("TIFF", ".tif .tiff", "tiff.open_tiff"),
    Format("PNG", ".png", "images.open_picture"),
    Format("BMP", ".bmp", "images.open_picture"),
    Format("JPEG", ".jpg .jpeg", "images.open_picture", export=True, lossy=True),
    Format("raw", ".raw", "raw.open_raw", export=True, bare=True),
    Format("NRRD", ".nrrd .nhdr", "nrrd.open_nrrd", export=True, header=".nhdr"),
    Format("MetaImage", ".mha .mhd", "metaimage.open_metaimage", export=True, header=".mhd"),
    Format("NIfTI", ".nii .nii.gz", "nifti.open_nifti", export=True),
    Format(".vti", ".vti", "vti.open_vti", export=True),
    Format("NumPy", ".npy", "numpy.open_npy", "array"),
    Format("NumPy", ".npz", "numpy.open_npz", "arrays", names="numpy.read_by_size"),
    Format("zarr", ".zarr", "zarr.open_zarr", "arrays", folder="zarr.json .zarray .zgroup"),
    Format("HDF5", ".h5 .hdf5 .hdf", "hdf5.open_hdf5", **_HDF5),
    Format("DREAM.3D", ".dream3d", "hdf5.open_hdf5", **_HDF5),
    Format("MATLAB", ".mat", "matlab.open_mat", "arrays", skips="Cells, structs and sparse arrays"),
    Format("text", ".txt .csv .tsv .dat", "text.open_text", "text"),
)
_UNKNOWN = Format("unknown", "", "")

SUFFIXES = {suffix: kind for kind in FORMATS for suffix in kind.suffixes.split()}
TEXT_SUFFIXES = [suffix for suffix, kind in SUFFIXES.items() if kind.holds == "text"]
FORMAT_NAMES = " or ".join(", ".join(dict.fromkeys(kind.name for kind in FORMATS)).rsplit(", ", 1))
_DOUBLE_SUFFIXES = [suffix for suffix in SUFFIXES if suffix.count(".") > 1]


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a path's format. A folder is known by what it holds."""
    if path.is_dir():
        for suffix, kind in SUFFIXES.items():
            if any((path / name).exists() for name in kind.folder.split()):
                return suffix
    return next(filter(path.name.lower().endswith, _DOUBLE_SUFFIXES), path.suffix.lower())


def format_of(path: Path) -> Format:
    """Return a path's format, or one without a reader if it is not known."""
    return SUFFIXES.get(suffix_of(path), _UNKNOWN)


def holds_arrays(path: Path) -> bool:
    """Tell whether a file holds plain arrays, and so perhaps targets."""
    return format_of(path).holds in ("array", "arrays")


def load_function(name: str) -> Callable[..., Any]:
    """Import a function that FORMATS names."""
    return resolve_name(f"{__name__}.{name.replace('.', ':')}")
