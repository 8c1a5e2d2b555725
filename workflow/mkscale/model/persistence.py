"""The model file: an .npz archive of plain arrays, with a JSON header among them.

`mkscale predict` uses a model as it is read here, since scikit-learn takes a second to import.
"""

import json
import math
import tokenize
import zipfile
import zlib
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mkscale.errors import InputError, unreadable
from mkscale.files import check_format, format_header, replacing
from mkscale.model.features import Projection, Vectors, features_for
from mkscale.model.inputs import Inputs
from mkscale.model.regression import Crossing, Parts, Prediction, Regression
from mkscale.model.response import Response
from mkscale.model.scores import Evaluation, Evidence
from mkscale.model.spec import REGRESSORS, SOLVING, ModelSpec
from mkscale.model.two_point import Statistics
from mkscale.model.verdict import judged, weakness
from mkscale.options import as_list
from mkscale.physics.solver import voxel_steps
from mkscale.spacing import Spacing

_PCA_ARRAYS = ["components", "mean", "singular_values"]
_PCA_ARRAYS += ["explained_variance", "explained_variance_ratio"]
_PCA_VALUES = ["n_components_", "n_samples_", "n_iter_", "converged_"]

_REMEDY = "Name a file that `mkscale fit` or PropertyModel.save wrote."
_MOST_GROWTH = 2**26  # by how many bytes a compressed file may grow
_DAMAGE: tuple[type[Exception], ...] = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    EOFError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class SavedModel(NamedTuple):
    """A fitted model without its estimator."""

    settings: dict[str, Any]  # the arguments of `PropertyModel`
    spec: ModelSpec
    prediction: Prediction
    phases: list[float]
    spacing: Spacing | None
    training: dict[str, Any]
    evidence: Evidence | None
    pca: dict[str, Any] | None  # the fitted attributes of its `TwoPointPCA`


def write_model(model: Any, path: Path) -> None:
    """Write a fitted `PropertyModel`."""
    prediction, settings = model._prediction, model.get_params(deep=False)
    if not model._is_named or model._spec() != model._fitted_spec:  # chosen, or set since the fit
        settings |= asdict(model._fitted_spec)
    del settings["device"]  # the machine that loads it may have no GPU
    if not isinstance(settings["random_state"], Integral):
        settings["random_state"] = None
    # The parts are as fitted, whatever set_params has done since.
    if model.pca_ is None:
        response = prediction.encoder
        shape = {name: getattr(response, name) for name in ("dims", "phases", "steps", "boundary")}
        encoder = {"response": shape | {"spacing": response.sides}}
    else:
        encoder = _pca_parts(model.pca_)
    arrays: dict[str, Any] = {"limits": prediction.limits, **_evidence_arrays(model._kept)}

    def without_arrays(parts: dict[str, Any], suffix: str = "") -> dict[str, Any]:
        """Move the arrays among the parts to `arrays`, and return what the header takes."""
        for name in [name for name, part in parts.items() if isinstance(part, np.ndarray)]:
            arrays[name + suffix] = parts.pop(name)
        return parts

    header = {
        **format_header("model"),
        "settings": settings,
        **without_arrays(encoder),
        "regressions": [
            without_arrays(_regression_parts(regression), _suffix(index))
            for index, regression in enumerate(prediction.regressions)
        ],
        "target_shape": prediction.shape,
        "inputs": asdict(prediction.inputs),
        "crossings": prediction.crossings,
        "phases": model.phases_,
        "spacing": model.spacing_ and {"sizes": model.spacing_, "unit": model.spacing_.unit},
        "training": model.training_,
    }
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist(), allow_nan=False)
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def read_model(path: Path) -> SavedModel:
    """Read a file of any format version."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise InputError(f"{path} is not an mkscale model file. {_REMEDY}")
            _check_sizes(file, path)
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                check_format(header, "model", path, _REMEDY)
                stored = dict(arrays)
        if header["format_version"] == 1:
            _upgrade_1(header, stored)
        if "inputs" not in header:
            _upgrade_2(header)
        return _restore(header, stored)
    except InputError:
        raise
    except OSError as error:
        raise unreadable(path, error) from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged ({error}). Copy or fit it again.") from None


def _check_sizes(file: IO[bytes], path: Path) -> None:
    """Check the sizes that the arrays claim, since NumPy allocates them before it reads."""
    with zipfile.ZipFile(file) as archive:
        if not {"header.npy", "limits.npy"} <= set(archive.namelist()):
            raise InputError(f"{path} is not an mkscale model file. {_REMEDY}")
        unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > path.stat().st_size + _MOST_GROWTH:
            raise InputError(
                f"{path} would unpack to {unpacked / 2**20:,.0f} MiB, but the limit is "
                f"{_MOST_GROWTH // 2**20} MiB more than its size. mkscale compresses no model, "
                "so use the file as it was saved."
            )
        for entry in archive.infolist():
            with archive.open(entry) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                size = member.tell() + math.prod(shape) * dtype.itemsize
            if size != entry.file_size and not dtype.hasobject:  # NumPy refuses a pickle.
                raise ValueError(f"the header of {entry.filename} does not fit its length")


def _upgrade_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Turn version 1, which has one polynomial and nothing for intervals, into version 2."""
    training = header["training"]
    polynomial = {"regressor": "polynomial", "degree": header["degree"], "warp": {}}
    header["regressions"] = [polynomial | {"is_positive": training["target_range"][0] > 0}]
    header["target_shape"] = []
    scores = {
        key: training[key] for key in ("held_out", "volume_fraction_alone") if key in training
    }
    training["scores"] = [
        {"name": training.get("column", "y"), "range": training["target_range"], **scores}
    ]
    arrays |= {"misses": np.empty(0), "whitening": np.empty((len(arrays["coefficients"]), 0))}


def _upgrade_2(header: dict[str, Any]) -> None:
    """Add what version 3 has. The old scores tell only which of the two errors is lower."""
    header |= {"inputs": {}, "crossings": []}
    if "response" in header and "boundary" not in header["response"]:
        header["response"]["boundary"] = header["settings"]["boundary"] = "periodic"
    for scores in header["training"]["scores"]:
        if scores.keys() & {"held_out", "cross_validated"}:
            ours, theirs = judged(scores)
            scores["standing"] = "better" if ours["mae"] < theirs["mae"] else "no better"


def _restore(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> SavedModel:
    stored, parts = header["settings"], Parts(arrays | header)
    settings = {name: stored[name] for name in (*ModelSpec.kinds(), *SOLVING) if name in stored}
    if pairs := settings["correlations"]:
        settings["correlations"] = tuple(map(tuple, pairs))
    phases, training = list(header["phases"]), dict(header["training"])
    encoder: Projection | Response
    if "response" in header:
        pca, encoder = None, _restore_response(**header["response"])
        inputs, descriptors = len(encoder.names), 2 * len(encoder.described)
    else:
        pca = {name: parts["pca"][name] for name in _PCA_VALUES}
        pca |= {f"{name}_": parts[name] for name in _PCA_ARRAYS}
        inputs, descriptors = pca["n_components_"], pca["n_components_"] + 1
        encoder = _restore_projection(parts, inputs)
    further = Inputs(**header["inputs"])
    inputs, descriptors = inputs + len(further.names), descriptors + len(further.names)
    further.scaled(dict.fromkeys(further.names, 1), 1)  # Damage should show now.
    regressions = []
    for index, values in enumerate(header["regressions"]):
        end = _suffix(index)
        own = {name.removesuffix(end): arrays[name] for name in arrays if name.endswith(end)}
        regressions.append(_restore_regression(Parts(own | values), inputs))
    shape, limits = tuple(header["target_shape"]), parts.array("limits", 2, descriptors)
    if not math.prod(shape) == len(regressions) == len(training["scores"]):
        raise ValueError("its targets do not fit its header")
    weakness(training)  # Every use reads the scores, so damage should show now.
    crossings = [
        Crossing(int(target), list(map(int, as_list(phases))), int(axis))
        for target, phases, axis in header["crossings"]
    ]
    names = [scores["name"] for scores in training["scores"]]
    return SavedModel(
        settings,
        ModelSpec.of_used(settings),
        Prediction(encoder, regressions, shape, len(phases), limits, further, crossings),
        phases,
        header.get("spacing") and Spacing(**header["spacing"]),
        training,
        _restore_evidence(parts, names, inputs) if "tested" in arrays else None,
        pca,
    )


def _evidence_arrays(evidence: Evidence | None) -> dict[str, np.ndarray]:
    if not evidence:
        return {}
    tested = [
        [one.measured, one.predicted, one.baseline, *(one.interval or ())]
        for one in evidence.evaluations
    ]
    return {
        "tested": np.array(tested),
        "tested_rows": np.array([evidence.rows, evidence.evaluations[0].groups], np.uint32),
        "sample_inputs": evidence.inputs,
        "sample_targets": evidence.targets,
        "sample_groups": evidence.groups.astype(np.uint32),
    }


def _restore_evidence(parts: Parts, names: list[str], inputs: int) -> Evidence:
    rows, groups = parts.array("tested_rows", 2, None).astype(int)
    tested = parts.array("tested", len(names), None, len(rows))
    evaluations = [
        Evaluation(name, measured, predicted, (ends[0], ends[1]) if ends else None, alone, groups)
        for name, (measured, predicted, alone, *ends) in zip(names, tested, strict=True)
    ]
    table = parts.array("sample_inputs", None, inputs)
    targets = parts.array("sample_targets", len(table), len(names))
    groups = np.unique(parts.array("sample_groups", len(table)), return_inverse=True)[1]
    return Evidence(rows, evaluations, table, targets, groups)


def _suffix(target: int) -> str:
    return f"_{target}" if target else ""


def _regression_parts(regression: Regression) -> dict[str, Any]:
    return regression.regressor.parts() | {
        "regressor": regression.kind,
        "misses": regression.residuals,
        "is_positive": regression.is_positive,
        "widest": regression.widest,
        "usual": regression.usual,
    }


def _restore_regression(parts: Parts, inputs: int) -> Regression:
    kind, residuals = parts["regressor"], parts.array("misses", None)
    regressor = REGRESSORS[kind].load().from_parts(parts, inputs)
    deviations = parts.get("widest"), parts.get("usual")
    return Regression(kind, regressor, residuals, bool(parts["is_positive"]), *deviations)


def _restore_response(dims: int, phases: int, spacing: Any, **settings: Any) -> Response:
    spec = ModelSpec.checked(**settings)
    return Response(dims, phases, spec.steps, voxel_steps(dims, spacing), spec.boundary)


def _pca_parts(pca: Any) -> dict[str, Any]:
    projection = pca._encoder
    return {
        "statistics": vars(projection.features.statistics),
        "pca": {name: getattr(pca, name) for name in _PCA_VALUES},
        **{name: getattr(pca, f"{name}_") for name in _PCA_ARRAYS},
        "mean_levels": projection.mean.levels,
        "mean_detail": projection.mean.detail,
        "component_levels": projection.components.levels,
        "component_detail": projection.components.detail,
    }


def _restore_projection(parts: Parts, components: int) -> Projection:
    features = features_for(Statistics.checked(**parts["statistics"]))

    def vectors(name: str, *rows: int) -> Vectors:
        levels = parts.array(f"{name}_levels", *rows, len(features.statistics.correlations))
        return Vectors(levels, parts.array(f"{name}_detail", *rows, features.width))

    return Projection(features, vectors("mean"), vectors("component", components))
