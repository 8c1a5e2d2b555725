"""The job that solves for the target of a few samples."""

from pathlib import Path

import numpy as np

from mkscale.errors import ConvergenceError, InputError
from mkscale.files import write_json
from mkscale.io.store import Store
from mkscale.physics.properties import PROPERTIES
from mkscale.study.engines.solver import TargetSolver
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec, input_of


def label(spec: Spec, labels: Path) -> None:
    """Solve for the effective property of some rows of a store."""
    store = Store(input_of(spec, "structures").parent)
    start, stop = spec["rows"]
    print(f"Labelling rows {start} to {stop - 1}", flush=True)
    solve = TargetSolver(store, spec, spec.get("device", "cpu"))
    try:
        values = solve(store.read(start, stop))
    except ConvergenceError as error:
        raise ConvergenceError(f"{store.path}, rows {start} to {stop - 1}: {error}") from None
    if (missing := np.flatnonzero(~np.isfinite(values))).size:
        sample = store.column("sample")[start + missing[0]]
        raise InputError(PROPERTIES[spec["property"]].why_no_value(solve.name, sample))
    write_json(labels, "targets", {"values": values.tolist()})


if __name__ == "__main__":
    run_job(label, ["structures"], ["labels"])
