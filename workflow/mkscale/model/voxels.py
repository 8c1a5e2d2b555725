"""Whether a model that was fitted on one kind of voxel may be used on another."""

import warnings

from mkscale.errors import InputError
from mkscale.spacing import Spacing


def check_voxels(fitted: Spacing | None, found: Spacing | None, subject: str) -> None:
    """Statistics count in voxels, so another shape is another structure to the model."""
    if fitted and found:
        both = f"{subject} has voxels of {found}, but the model was fitted on {fitted}"
        if not found.has_shape_of(fitted):
            raise InputError(
                f"{both}, which is another aspect ratio. Resample it, or fit a model on such "
                "voxels. If that size is wrong, correct it with `spacing`."
            )
        if not found.has_size_of(fitted):
            problem = f"{both}. The predictions hold only if the property does not depend on scale."
            warnings.warn(problem, stacklevel=3)
    elif fitted and not fitted.is_cubic:
        warnings.warn(
            f"{subject} states no voxel size, and the model was fitted on {fitted}, which are not "
            "cubes. Give the size in `spacing`, so that it can be checked.",
            stacklevel=3,
        )
    elif found and not found.is_cubic:
        warnings.warn(
            f"{subject} has voxels of {found}, which are not cubes, and the model does not know "
            "the spacing that it was fitted on. Its predictions hold only for that aspect ratio.",
            stacklevel=3,
        )
