"""The job that computes what cells are judged against. It shares no arithmetic with an engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg
from sklearn.metrics import r2_score
from sklearn.preprocessing import PolynomialFeatures

from mkscale.compute.machine import Team, default_threads
from mkscale.errors import InputError
from mkscale.files import read_json, write_json
from mkscale.io.store import Store
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec, input_of
from mkscale.study.machine import MOST_REFERENCE_SAMPLES, PANEL_BYTES


def write_reference(spec: Spec, output: Path) -> None:
    """Compute any PCA's singular values in float64, and the R² of the volume fractions alone."""
    store = Store(input_of(spec, "structures").parent)
    model, samples = spec["model"], spec["samples"]
    values, r2 = None, None
    if model["features"] == "two_point":
        _check_phases(store, model)
        if samples <= MOST_REFERENCE_SAMPLES:
            values = singular_values(store, samples, model).tolist()
    if "targets" in spec["inputs"]:
        targets = np.array(read_json(input_of(spec, "targets"), "targets")["values"])
        r2 = volume_fraction_r2(store, targets, samples, spec["held_out"], model["degree"])
    write_json(output, "reference", {"singular_values": values, "r2_volume_fraction": r2})


def _check_phases(store: Store, model: Mapping[str, Any]) -> None:
    phases, highest = len(store.attributes["phases"]), max(map(max, model["correlations"]))
    if highest >= phases:
        raise InputError(
            f"model.correlations names phase {highest}, but the last phase of {store.path} is "
            f"{phases - 1}."
        )


def singular_values(store: Store, samples: int, model: Mapping[str, Any]) -> np.ndarray:
    """Return the PCA's singular values, from the dense Gram matrix of real-space statistics."""
    # Any sample will do as the origin, and a near one keeps the products from cancelling.
    origin = _statistics(store.read(0, 1)[0], model)
    size = max(1, PANEL_BYTES // origin.nbytes)

    def panel(start: int) -> np.ndarray:
        structures = store.read(start, min(start + size, samples))
        rows = np.empty((len(structures), len(origin)))

        def fill(_: int, first: int, last: int) -> None:
            for row in range(first, last):
                np.subtract(_statistics(structures[row], model), origin, out=rows[row])

        with Team(default_threads()) as team:
            team.share(len(rows), fill)
        return rows

    gram = np.empty((samples, samples))
    for i in range(0, samples, size):
        rows = panel(i)
        gram[i : i + size, i : i + size] = rows @ rows.T
        for j in range(0, i, size):
            gram[i : i + size, j : j + size] = block = rows @ panel(j).T
            gram[j : j + size, i : i + size] = block.T
        del rows
        print(f"{min(i + size, samples)} of {samples} samples multiplied", flush=True)
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    count = model["n_components"]
    squares = scipy.linalg.eigvalsh(gram, subset_by_index=(samples - count, samples - 1))[::-1]
    rank = int(np.sum(squares > 1e-13 * squares[0] + 1e-24 * samples * len(origin)))
    if rank < count:
        raise InputError(
            f"model.n_components is {count}, but the statistics of the first {samples} samples of "
            f"{store.path} have rank {rank}. Use fewer components, or more varied samples."
        )
    return np.sqrt(squares)


def _statistics(structure: np.ndarray, model: Mapping[str, Any]) -> np.ndarray:
    """Return one sample's two-point statistics as a vector."""
    grid, cutoff = structure.shape, model["cutoff"]
    window = grid if cutoff is None else [2 * cutoff + 1] * len(grid)
    shifts = np.ix_(*(np.arange(size) - size // 2 for size in window))
    box = grid if model["periodic"] else [2 * size for size in grid]
    pairs = np.ones(())  # how many pairs of voxels each shift has
    for size, shift in zip(grid, shifts, strict=True):
        pairs = pairs * (size if model["periodic"] else size - abs(shift))
    phases = {phase for pair in model["correlations"] for phase in pair}
    spectra = {phase: scipy.fft.rfftn((structure == phase).astype(float), box) for phase in phases}
    return np.concatenate(
        [
            _flat(scipy.fft.irfftn(spectra[a].conj() * spectra[b], box)[shifts] / pairs, a == b)
            for a, b in model["correlations"]
        ]
    )


def _flat(values: np.ndarray, symmetric: bool) -> np.ndarray:
    """Flatten a correlation. If it is the same at r and -r, half gives the same products."""
    if not symmetric or values.size % 2 == 0:
        return values.ravel()
    half = values.ravel()[values.size // 2 :]
    half[1:] *= np.sqrt(2)
    return half


def volume_fraction_r2(
    store: Store, targets: np.ndarray, samples: int, held_out: int, degree: int
) -> float:
    """Return the held-out R² of a polynomial in the volume fractions, of the model's own degree."""
    phases = len(store.attributes["phases"])

    def terms(start: int, stop: int) -> np.ndarray:
        step = store.rows[0]
        fractions = [
            np.bincount(structure.ravel(), minlength=phases + 1)[1:] / structure.size
            for first in range(start, stop, step)
            for structure in store.read(first, min(first + step, stop))
        ]
        centred = np.array(fractions)[:, : max(1, phases - 1)] - 1 / phases
        return np.asarray(PolynomialFeatures(degree).fit_transform(centred))

    coefficients = np.linalg.lstsq(terms(0, samples), targets[:samples])[0]
    predictions = terms(len(store) - held_out, len(store)) @ coefficients
    return float(r2_score(targets[-held_out:], predictions))


if __name__ == "__main__":
    run_job(write_reference, ["structures", "targets"], ["reference"])
