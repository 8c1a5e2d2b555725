"""An array whose file says what each axis is, put in the order samples, z, y, x."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mkscale.data.formats.base import Index, SourceArray, Take, Unsuitable
from mkscale.data.formats.choice import Choice, picks_in
from mkscale.errors import InputError
from mkscale.spacing import Spacing

# The axes end up in this order, so one of unknown meaning is depth if there is no z.
AXIS_NAMES = {"t": "time", "?": "unnamed", "z": "z", "y": "y", "x": "x", "c": "channel"}
AXIS_NAMES["s"] = "colour"
_LUMA = (299, 587, 114)  # thousandths, as in ITU-R BT.601

AxisSizes = Mapping[
    str, tuple[float, str | None]
]  # a voxel's size and its unit, by the axis's letter


def by_axes(array: SourceArray, axes: str, choice: Choice, sizes: AxisSizes) -> SourceArray:
    lengths = dict(zip(axes, array.shape, strict=True))
    if axes.count("c") > 1:
        raise Unsuitable("several of its axes are neither space nor time. Save one volume of it")
    picks = _picks(array.name, lengths, choice)
    long = {letter for letter in axes if lengths[letter] > 1 and letter not in picks}
    # A z of one slice says that the axis before it counts samples, and is not depth.
    wanted = {*long, *"?yx", *("z" if long & set("t?") else "")}
    kept = [axis for axis, letter in enumerate(axes) if letter in wanted]
    kept.sort(key=lambda axis: list(AXIS_NAMES).index(axes[axis]))
    array = array.transposed(kept, {axes.find(letter): at for letter, at in picks.items()})
    letters = "".join(axes[axis] for axis in kept)
    if letters.endswith("s"):
        take, letters = partial(_brightness_of, array.take), letters[:-1]
        array = replace(array, colour_dtype=array.dtype)
        array = replace(array, shape=array.shape[:-1], dtype=np.dtype(float), take=take)
    if letters == "tyx" and not choice.shape:
        warnings.warn(
            f"{array.name} says that its first axis is time or the like, but it is read as "
            f"depth. Set `shape` to {array.shape[1]},{array.shape[2]} for images, or to "
            f"{','.join(map(str, array.shape))} for one volume.",
            stacklevel=2,
        )
    spacing, one = spacing_of(sizes, lengths), array.ndim < 4
    return replace(array, axes=letters, spacing=spacing, is_structure=one, is_image=True)


def with_channels(labels: Sequence[object], shape: Sequence[int]) -> str | None:
    """A plain array's labels as axes, if it has channels, which would else pass for samples."""
    axes = "".join(str(label).lower() for label in labels)
    known = len(axes) == len(labels) == len(shape) > 3 and set("yxc") <= set(axes) <= set("tzyxc")
    # Its stored order already makes this a stack of images.
    grey_images = known and axes in ("tyxc", "tcyx") and shape[axes.index("c")] == 1
    return axes if known and not grey_images else None


def _picks(name: str, lengths: Mapping[str, int], choice: Choice) -> dict[str, int]:
    picks = picks_in(choice.key)
    if lengths.get("c", 1) > 1 and "c" not in picks:
        if "c" not in (remembered := picks_in(choice.fallback)):
            raise InputError(
                f"{name} has {lengths['c']} channels. Set `key` to channel=0 or another, for the "
                "one with the phases."
            )
        picks["c"] = remembered["c"]
    for letter, at in picks.items():
        if at >= lengths.get(letter, 1):
            raise InputError(
                f"`key` asks for {AXIS_NAMES[letter]} {at}, but {name} has "
                f"{lengths.get(letter, 1)}, counted from 0."
            )
    return picks


def spacing_of(sizes: AxisSizes, lengths: Mapping[str, int]) -> Spacing | None:
    """A slice keeps its thickness, which counts once it is stacked with others."""
    if not {"y", "x"} <= set(sizes):
        return None
    stated = [sizes[letter] for letter in "yx" if lengths.get(letter, 1) > 1]
    with_depth = [sizes["z"], *stated] if "z" in sizes else stated
    for known in (with_depth, stated):
        if spacing := Spacing.stated([size for size, _ in known], [unit for _, unit in known]):
            return spacing
    return None


def _brightness_of(take: Take, index: Index) -> np.ndarray:
    return brightness(take(index))


def brightness(pixels: np.ndarray) -> np.ndarray:
    """From grey or colour channels on the last axis, perhaps with alpha. Grey keeps its level."""
    if pixels.shape[-1] in (2, 4):
        if pixels[..., -1].min() != pixels[..., -1].max():
            raise Unsuitable("it is partly transparent, which is no phase. Give it a background")
        pixels = pixels[..., :-1]
    if (pixels == pixels[..., :1]).all():
        return pixels[..., 0]
    return pixels @ np.array(_LUMA, float) / 1000
