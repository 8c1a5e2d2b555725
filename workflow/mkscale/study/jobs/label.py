from pathlib import Path

import numpy as np

from mkscale.errors import ConvergenceError, InputError
from mkscale.files import write_json
from mkscale.io.store import Store
from mkscale.labelling.problem import fractions_of, problem_type
from mkscale.physics.properties import MATERIAL_KEYS, components, diagonal, phase_index
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec, input_of


def label(spec: Spec, labels: Path) -> None:
    """Solve for the effective property of some rows of a store."""
    store = Store(input_of(spec, "structures").parent)
    start, stop = spec["rows"]
    print(f"Labelling rows {start} to {stop - 1}", flush=True)
    property, given, dims = spec["property"], spec["material"], len(store.grid)
    name = given.get("component") or diagonal(property, given["axis"] + 1)
    material = {key: given[key] for key in MATERIAL_KEYS[property]}
    if property == "tortuosity":
        phase_index(material["phase"], store.attributes["phases"], "target.phase")
        phases = len(store.attributes["phases"])
    else:
        phases = len(material[MATERIAL_KEYS[property][0]])
    cases = components(property, dims)[name]
    problem = problem_type(property)(dims, cases, material, spacing=given.get("spacing"))
    structures = store.read(start, stop)
    try:
        results = problem.solver(structures)
    except ConvergenceError as error:
        raise ConvergenceError(f"{store.path}, rows {start} to {stop - 1}: {error}") from None
    values = problem.columns(results, fractions_of(structures, phases))[name]
    if (missing := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(_why_no_value(name, store.column("sample")[start + missing[0]]))
    write_json(labels, "targets", {"values": values.tolist()})


def _why_no_value(name: str, sample: int) -> str:
    if name.startswith("tau"):
        return (
            f"No path crosses sample {sample}, so its {name} is infinite and no model can fit it. "
            f"Use larger samples, or the target's component {name.replace('tau', 'diffusivity')}, "
            "which is 0 there."
        )
    return (
        f"Sample {sample} is not held together along an axis, so it has no {name}. "
        "Use larger samples, or a modulus as the target's component."
    )


if __name__ == "__main__":
    run_job(label, ["structures"], ["labels"])
