"""Imports run one way, as docs/development.md lists them, and jobs find theirs under conda."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
import yaml

from mkscale.quantities import MATERIAL_KEYS
from mkscale.study.code import PACKAGE, imports_of
from mkscale.study.figure_kinds import DRAWERS
from studies import ROOT, needs_pymks

LIBRARY = {"compute", "data", "model", "physics", "tracing"}
# Each may import only from those that it lists, and from the package's single modules.
ALLOWED = {
    **{package: {"compute"} for package in LIBRARY},
    "model": {"compute", "physics"},
    "labelling": {"compute", "data", "physics"},
    "config": set(),
    "schedulers": {"config"},
    "study": {"compute", "config", "data"},
    "engines": {"compute", "model"},
    "measure": {"compute", "data", "engines", "model", "study", "tracing"},
    "analysis": {"config", "data", "study"},
    "report": {"analysis", "compute", "data", "model", "study"},
    "jobs": {*LIBRARY, "analysis", "engines", "labelling", "measure", "report", "study"},
}
CONDA_NAMES = {"dask": "dask-core", "matplotlib": "matplotlib-base", "pynvml": "nvidia-ml-py"}
OPTIONAL = {"vtk", "vtkmodules"}
IMPLIED = {"cloudpickle", "markupsafe", "tornado", "cupyx"}  # each comes with another
ONLY_ON_GPUS = {"array-api-compat", "cupy", "nvidia-ml-py"}


def imported_files(*modules):
    """The files of these modules of mkscale, and of all that they import from it."""
    files, waiting = set(), list(modules)
    while waiting:
        stem = waiting.pop().replace(".", "/")
        for file in {f"{stem}.py", f"{stem}/__init__.py"} - files:
            if (PACKAGE / file).is_file():
                files.add(file)
                ours = [name for name in imports_of(file) if name.startswith("mkscale.")]
                waiting += [name.removeprefix("mkscale.") for name in ours]
    return files


def test_each_package_imports_only_those_below_it():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages == {*ALLOWED, "cli", "snakemake_api"}
    for package, allowed in ALLOWED.items():
        for path in (PACKAGE / package).rglob("*.py"):
            names = [name.split(".") for name in imports_of(path.relative_to(PACKAGE).as_posix())]
            used = {name[1] for name in names if name[0] == "mkscale" and name[1:]} & packages
            assert used <= {package, *allowed}, path
            assert not any(name[0].startswith("snakemake") for name in names), path


def test_analysis_needs_no_schema_and_the_executor_no_study():
    assert "config/schema.py" not in imported_files("cli.advise", "jobs.aggregate")
    files = imported_files("snakemake_api.executor")
    assert not [file for file in files if file.startswith("study/")]


def test_planning_loads_nothing_heavy():
    code = "import sys, mkscale.study.roster, mkscale.schedulers.submission; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dask", "llvmlite", "pandas", "scipy", "sklearn", "zarr"} & set(loaded)


def environment(name):
    listed = yaml.safe_load((ROOT / f"envs/{name}.yaml").read_text())["dependencies"]
    return [
        item for entry in listed for item in (entry["pip"] if isinstance(entry, dict) else [entry])
    ]


@pytest.mark.parametrize("name", ["cpu", "gpu", pytest.param("pymks", marks=needs_pymks)])
def test_each_jobs_imports_are_in_its_environment_file(name):
    modules = [f"jobs.{path.stem}" for path in (PACKAGE / "jobs").glob("[a-z]*.py")]
    modules += [f"report.{drawer[0]}" for drawer in DRAWERS.values()]
    modules += [*(f"labelling.{name}" for name in MATERIAL_KEYS), "measure.nodes.agent"]
    files = imported_files(
        *modules, "engines.own", "engines.pymks" if name == "pymks" else "engines.spectral"
    )
    tops = {module.partition(".")[0] for file in files for module in imports_of(file)}
    known = packages_distributions()
    needed = {known.get(top, [top])[0].lower() for top in tops - sys.stdlib_module_names}
    needed = {CONDA_NAMES.get(package, package).replace("_", "-") for package in needed}
    needed -= {"mkscale", *IMPLIED, *OPTIONAL, *(ONLY_ON_GPUS if name != "gpu" else [])}
    assert {"numpy", "zarr", "matplotlib-base"} < needed
    assert needed <= {re.match(r"[\w-]+", item)[0] for item in environment(name)}


def test_all_conda_environments_have_the_same_libraries():
    assert set(environment("cpu")) <= set(environment("pymks")) & set(environment("gpu"))
