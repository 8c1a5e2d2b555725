import warnings
from importlib import import_module
from pathlib import Path

from mkscale.data.store import Store
from mkscale.errors import ConvergenceError
from mkscale.files import write_json
from mkscale.jobs.runner import run_job
from mkscale.study.spec import Spec, input_of


def label(spec: Spec, labels: Path) -> None:
    """Solve for the effective property of some rows of a store."""
    store = Store(input_of(spec, "structures").parent)
    start, stop = spec["rows"]
    print(f"Labelling rows {start} to {stop - 1}", flush=True)
    # Imported by name, so that one solver's code is no part of another's hash.
    solver = import_module(f"mkscale.physics.{spec['property']}")
    solve = getattr(solver, f"effective_{spec['property']}")
    # A few square samples are no lone cube.
    warnings.filterwarnings("ignore", "x has the shape")
    try:
        values = solve(store.read(start, stop), **spec["material"])
    except ConvergenceError as error:
        raise ConvergenceError(f"{store.path}, rows {start} to {stop - 1}: {error}") from None
    write_json(labels, "targets", {"values": values.tolist()})


if __name__ == "__main__":
    run_job(label, ["structures"], ["labels"])
