from collections.abc import Callable
from pathlib import Path
from typing import Any

from mkscale.data.store import Store
from mkscale.errors import ConvergenceError
from mkscale.files import write_json
from mkscale.jobs.runner import Spec, run_job
from mkscale.physics.conductivity import effective_conductivity
from mkscale.physics.stiffness import effective_stiffness

_SOLVERS: dict[str, Callable[..., Any]] = {
    "stiffness": effective_stiffness,
    "conductivity": effective_conductivity,
}


def label(spec: Spec, labels: Path) -> None:
    """Solve for the effective property of some rows of a store."""
    store = Store(Path(spec["inputs"]["structures"]).parent)
    start, stop = spec["rows"]
    print(f"Labelling rows {start} to {stop - 1}", flush=True)
    try:
        values = _SOLVERS[spec["property"]](store.read(start, stop), **spec["material"])
    except ConvergenceError as error:
        raise ConvergenceError(f"{store.path}, rows {start} to {stop - 1}: {error}") from None
    write_json(labels, "targets", {"values": values.tolist()})


if __name__ == "__main__":
    run_job(label, "labels")
