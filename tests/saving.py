"""Arrays saved as each program saves them, and read back."""

import zlib
from importlib.util import find_spec
from pathlib import Path

import h5py
import nibabel
import nrrd
import numpy as np
import scipy.io
import SimpleITK
import tifffile
import zarr
from PIL import Image

from mkscale import read_structures


def assert_reads(source, expected, **options):
    read = read_structures(source, **options)
    np.testing.assert_array_equal(read.x.compute(), expected.astype(np.uint8), strict=True)
    assert len(set(read.names)) == len(expected)
    return read


def hdf5(path, x):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/x", data=x, compression="gzip")


def matlab_73(path, x):
    """HDF5 with reversed axes, behind a header of 512 bytes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", data=x.T.astype(float)).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("note", data=[[104], [105]]).attrs["MATLAB_class"] = np.bytes_("char")
    with open(path, "r+b") as file:  # noqa: PTH123
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def dream3d(path, x, **more):
    with h5py.File(path, "w") as file:
        volume = file.create_group("DataContainers/Volume")
        volume["_SIMPL_GEOMETRY/DIMENSIONS"] = x.shape[::-1]
        volume["CellFeatureData/Phases"] = np.ones((9, 1), np.int32)
        for name, values in {"Phases": x, **more}.items():
            volume[f"CellData/{name}"] = values.reshape(-1, *x.shape[-2:], 1).astype(np.int32)


def tiff_by_pages(path, x):
    for page in x.reshape(-1, *x.shape[-2:]):
        tifffile.imwrite(path, page, append=True)


def tiff_by_pillow(path, x):
    first, *rest = map(Image.fromarray, x.reshape(-1, *x.shape[-2:]))
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


def zarr_array(version):
    return lambda path, x: zarr.create_array(
        path,
        data=x,
        chunks=(3, *x.shape[1:]),
        zarr_format=version,
        config={"write_empty_chunks": True},
    )


def by_itk(compressed):
    def save(path, x, spacing=None):
        image = SimpleITK.GetImageFromArray(x)
        if spacing:
            image.SetSpacing(spacing[::-1])
        SimpleITK.WriteImage(image, str(path), compressed)

    return save


def by_pynrrd(encoding):
    def save(path, x, spacing=None):
        header = {"encoding": encoding} | ({"spacings": spacing[::-1]} if spacing else {})
        nrrd.write(str(path), x, header, index_order="C")

    return save


def by_nibabel(path, x, spacing=None):
    affine = np.diag([*(spacing or [1, 1, 1])[::-1], 1])
    nibabel.save(nibabel.Nifti2Image(x.T, affine, dtype=x.dtype), path)


def metaimage_by_hand(path, x, spacing=None, data="LOCAL"):
    """Big-endian, and without the length of its compressed data."""
    types = {"uint8": "UCHAR", "uint16": "USHORT", "int16": "SHORT", "float32": "FLOAT"}
    fields = {
        "NDims": [x.ndim],
        "DimSize": x.shape[::-1],
        "ElementSpacing": (spacing or [1] * x.ndim)[::-1],
        "ElementType": [f"MET_{types[x.dtype.name]}"],
        "BinaryDataByteOrderMSB": [True],
        "CompressedData": [data == "LOCAL"],
        "ElementDataFile": [data],
    }
    header = "".join(f"{name} = {' '.join(map(str, words))}\n" for name, words in fields.items())
    content = x.astype(x.dtype.newbyteorder(">")).tobytes()
    Path(path).write_bytes(header.encode() + (zlib.compress(content) if data == "LOCAL" else b""))
    return content


def by_vtk(place, mode):
    def save(path, x, spacing=None):
        from vtkmodules.util.numpy_support import numpy_to_vtk
        from vtkmodules.vtkCommonDataModel import vtkImageData
        from vtkmodules.vtkIOXML import vtkXMLImageDataWriter

        image, writer = vtkImageData(), vtkXMLImageDataWriter()
        points = [size + (place == "Cell") for size in x.shape[::-1]]
        image.SetDimensions([*points, 1][:3])
        image.SetSpacing([*(spacing or [])[::-1], 1, 1, 1][:3])
        values = numpy_to_vtk(x.ravel(), deep=True)
        values.SetName("material")
        getattr(image, f"Get{place}Data")().AddArray(values)
        getattr(writer, f"SetDataModeTo{mode}")()
        if mode == "Appended":
            writer.SetCompressorTypeToNone()
            writer.EncodeAppendedDataOff()
        writer.SetFileName(str(path))
        writer.SetInputData(image)
        writer.Write()

    return save


def imagej(path, x, spacing=None):
    notes, resolution = {"axes": "ZYX"[-x.ndim :]}, None
    if spacing:
        notes |= {"unit": "nm", "spacing": spacing[0]}
        resolution = 1 / spacing[-1], 1 / spacing[-2]
    tifffile.imwrite(path, x, imagej=True, metadata=notes, resolution=resolution)


def ome_tiff(path, x, spacing=None):
    sizes = {
        f"PhysicalSize{a}": size for a, size in zip("XYZ", (spacing or [])[::-1], strict=False)
    }
    notes = {"axes": "ZYX"[-x.ndim :], **sizes}
    tifffile.imwrite(
        path, x, ome=True, metadata=notes, photometric="minisblack", compression="zlib"
    )


def ome_zarr(path, x, spacing=None, axes=None, version=3, **storage):
    """With a coarser level, as every writer adds."""
    axes = axes or "zyx"[-x.ndim :]
    kinds = {"t": "time", "c": "channel"}
    scale = [1] * (x.ndim - len(spacing or [])) + list(spacing or [])
    unit = {"unit": "micrometer"} if spacing else {}
    image = {
        "axes": [{"name": axis, "type": kinds.get(axis, "space"), **unit} for axis in axes],
        "datasets": [
            {"path": level, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
            for level in "01"
        ],
    }
    notes = {"multiscales": [image]}
    group = zarr.create_group(
        path, zarr_format=version, attributes={"ome": notes} if version == 3 else notes
    )
    for level, values in {"0": x, "1": x[..., ::2, ::2]}.items():
        group.create_array(level, data=values, config={"write_empty_chunks": True}, **storage)


def fiji_hdf5(path, x, spacing=None):
    with h5py.File(path, "w") as file:
        file["x"] = x
        if spacing:
            file["x"].attrs["element_size_um"] = spacing


# Each takes the voxel's size along the array's axes.
WITH_SPACING = {
    "imagej.tif": imagej,
    "a.ome.tif": ome_tiff,
    "a.ome.zarr": ome_zarr,
    "itk.nrrd": by_itk(compressed=False),
    "itk.nhdr": by_itk(compressed=True),
    "gzip.nrrd": by_pynrrd("gzip"),
    "bzip2.nrrd": by_pynrrd("bzip2"),
    "ascii.nrrd": by_pynrrd("ascii"),
    "itk.mha": by_itk(compressed=True),
    "itk.mhd": by_itk(compressed=False),
    "by-hand.mha": metaimage_by_hand,
    "itk.nii": by_itk(compressed=False),
    "two.nii.gz": by_nibabel,
}
if find_spec("vtkmodules"):
    WITH_SPACING |= {
        "cells.vti": by_vtk("Cell", "Binary"),
        "points.vti": by_vtk("Point", "Appended"),
        "ascii.vti": by_vtk("Cell", "Ascii"),
    }
ARRAYS = {
    "a.npy": np.save,
    "a.npz": np.savez,
    "compressed.npz": lambda path, x: np.savez_compressed(path, np.asfortranarray(x)),
    "2.zarr": zarr_array(2),
    "3.zarr": zarr_array(3),
    "a.h5": hdf5,
    "old.mat": lambda path, x: scipy.io.savemat(path, {"x": x, "note": "hi"}, do_compression=True),
    "new.mat": matlab_73,
}
VOLUMES = {
    "a.dream3d": dream3d,
    "plain.tif": lambda path, x: tifffile.imwrite(path, x, metadata=None),
    "deflated.TIFF": lambda path, x: tifffile.imwrite(path, x, compression="zlib"),
    **WITH_SPACING,
    "pages.tif": tiff_by_pages,
    "lzw.tif": tiff_by_pillow,
    "one-header.tif": lambda path, x: tifffile.imwrite(path, x, truncate=True),
}
IMAGES = {
    "grey.png": lambda path, x: Image.fromarray(x).save(path),
    "deep.png": lambda path, x: Image.fromarray(x.astype(np.uint16)).save(path),
    "rgba.png": lambda path, x: Image.fromarray(x).convert("RGBA").save(path),
    "palette.png": lambda path, x: Image.fromarray(x).convert("RGB").quantize(3).save(path),
    "rgb.tif": lambda path, x: Image.fromarray(x).convert("RGB").save(path),
    "a.bmp": lambda path, x: Image.fromarray(x).save(path),
    "a.txt": lambda path, x: np.savetxt(path, x, header="a comment"),
    "a.csv": lambda path, x: np.savetxt(path, x, "%d", ","),
}
