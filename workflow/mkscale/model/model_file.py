"""A fitted `PropertyModel` as an .npz file of plain arrays, with a JSON header among them."""

import json
import math
import zipfile
import zlib
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.errors import InputError
from mkscale.files import check_format, format_header, replacing
from mkscale.model.features import Vectors, features_for
from mkscale.model.projection import Prediction, Projection
from mkscale.model.regression import Polynomial
from mkscale.model.statistics import Statistics
from mkscale.spacing import Spacing

_PCA_ARRAYS = ["components_", "mean_", "singular_values_", "explained_variance_"]
_PCA_ARRAYS += ["explained_variance_ratio_"]
_PCA_VALUES = ["n_components_", "n_samples_", "n_iter_", "converged_"]
_REMEDY = "Name a file that `mkscale fit` or PropertyModel.save wrote."


def write_model(model: Any, path: Path) -> None:
    pca, prediction = model.pca_, model._prediction
    projection, regression = prediction.projection, prediction.regression
    settings = model.get_params(deep=False)
    del settings["device"]  # the machine that loads it may have no GPU
    if not isinstance(settings["random_state"], Integral):
        settings["random_state"] = None
    header = {
        **format_header("model"),
        "settings": settings,
        # These are as fitted, whatever set_params has done since.
        "statistics": vars(projection.features.statistics),
        "degree": regression.degree,
        "pca": {name: getattr(pca, name) for name in _PCA_VALUES},
        "phases": model.phases_,
        "spacing": model.spacing_ and {"sizes": model.spacing_, "unit": model.spacing_.unit},
        "training": model.training_,
    }
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist(), allow_nan=False)
    arrays = {
        "header": np.frombuffer(text.encode(), np.uint8),
        **{name.removesuffix("_"): getattr(pca, name) for name in _PCA_ARRAYS},
        "mean_levels": projection.mean.levels,
        "mean_detail": projection.mean.detail,
        "component_levels": projection.components.levels,
        "component_detail": projection.components.detail,
        **{name: getattr(regression, name) for name in ("centre", "scale", "coefficients")},
        "limits": prediction.limits,
    }
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def is_model(path: Path) -> bool:
    """Whether it is meant as one, even if it is damaged."""
    if path.suffix == ".model":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return {"header.npy", "component_detail.npy"} <= set(archive.namelist())
    except Exception:  # Damage raises many kinds, and reading it as structures says what is wrong.
        return False


def read_model(model: Any, path: Path) -> None:
    """Fill an unfitted model."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise InputError(f"{path} is not an mkscale model file. {_REMEDY}")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes()) if "header" in arrays else None
                check_format(header, "model", path, _REMEDY)
                _restore(model, header, arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Copy or fit it again.") from None


def _restore(model: Any, header: Any, arrays: Any) -> None:
    settings = header["settings"]
    model.set_params(**settings | {"correlations": tuple(map(tuple, settings["correlations"]))})
    features = features_for(Statistics.checked(**header["statistics"]))
    count, degree = header["pca"]["n_components_"], header["degree"]
    levels = len(features.statistics.correlations)

    def array(name: str, *shape: int) -> np.ndarray:
        values = arrays[name]
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"its array {name} does not fit its header")
        return np.asarray(values)

    pca = model.pca_ = model._new_pca()
    vars(pca).update({name: header["pca"][name] for name in _PCA_VALUES})
    vars(pca).update({name: arrays[name.removesuffix("_")] for name in _PCA_ARRAYS})
    pca._projection = Projection(
        features,
        Vectors(array("mean_levels", levels), array("mean_detail", features.width)),
        Vectors(
            array("component_levels", count, levels),
            array("component_detail", count, features.width),
        ),
    )
    coefficients = array("coefficients", math.comb(count + degree, degree))
    regression = Polynomial(degree, array("centre", count), array("scale", count), coefficients)
    model.phases_, model.training_ = list(header["phases"]), dict(header["training"])
    model.spacing_ = header.get("spacing") and Spacing(**header["spacing"])
    limits = array("limits", 2, count + 1)
    model._prediction = Prediction(pca._projection, regression, len(model.phases_), limits)
