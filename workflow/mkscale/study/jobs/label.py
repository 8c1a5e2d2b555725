"""The job that solves for the target of a few samples."""

from pathlib import Path

import numpy as np

from mkscale.errors import ConvergenceError, InputError
from mkscale.files import write_json
from mkscale.io.store import Store
from mkscale.physics.boundary import DECIDING_SAMPLES, by_seams, slice_changes
from mkscale.physics.properties import PROPERTIES
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec, input_of


def label(spec: Spec, labels: Path) -> None:
    """Solve for the effective property of some rows of a store."""
    store = Store(input_of(spec, "structures").parent)
    start, stop = spec["rows"]
    print(f"Labelling rows {start} to {stop - 1}", flush=True)
    solved, material, dims = PROPERTIES[spec["property"]], spec["material"], len(store.grid)
    name = material["component"] or solved.diagonal(material["axis"] + 1)
    solved.require_phases(material, store.attributes["phases"], "target.")
    cases = solved.components(dims)[name]
    if (boundary := material["boundary"]) == "auto":
        # The store is shuffled, so its first rows are typical, and the same in every job.
        rows = range(min(len(store), DECIDING_SAMPLES))
        boundary = by_seams([slice_changes(store.read(n, n + 1)) for n in rows], store.grid)
    solver = solved.solver(
        dims, material, cases=cases, spacing=material["spacing"], boundary=boundary
    )
    if boundary == "faces" and name in solved.zero_if_mirrored(dims):
        raise InputError(
            f"{name} is 0 under the boundary faces, which solves a sample as if it were mirrored. "
            "Choose another target.component, or set target.boundary to periodic."
        )
    try:
        values = solver.label(store.read(start, stop))[name]
    except ConvergenceError as error:
        raise ConvergenceError(f"{store.path}, rows {start} to {stop - 1}: {error}") from None
    if (missing := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(solved.why_no_value(name, store.column("sample")[start + missing[0]]))
    write_json(labels, "targets", {"values": values.tolist()})


if __name__ == "__main__":
    run_job(label, ["structures"], ["labels"])
