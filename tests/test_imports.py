"""Imports run one way, as docs/development.md lists them, and jobs find theirs under conda."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import numpy as np
import pytest
import yaml

from mkscale import PropertyModel, synthesize
from mkscale.study.provenance import PACKAGE, imports_of
from studies import ROOT, needs_pymks

# Each may import only from those that it lists, and from the package's single modules.
ALLOWED = {
    "compute": set(),
    "io": {"compute"},
    "physics": {"compute"},
    "tracing": {"compute"},
    "model": {"compute", "physics"},
    "descriptors": {"compute", "physics"},
    "labelling": {"compute", "descriptors", "io", "physics"},
    "plotting": {"compute", "descriptors", "io", "model"},
    "study": {"compute", "io", "labelling", "model", "physics", "plotting", "tracing"},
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
    assert packages == {*ALLOWED, "cli"}
    for package, allowed in ALLOWED.items():
        for path in (PACKAGE / package).rglob("*.py"):
            names = [name.split(".") for name in imports_of(path.relative_to(PACKAGE).as_posix())]
            used = {name[1] for name in names if name[0] == "mkscale" and name[1:]} & packages
            assert used <= {package, *allowed}, path
            if any(name[0].startswith("snakemake") for name in names):
                assert path.parent.name == "snakemake_api", path


def test_analysis_needs_no_schema_and_the_executor_no_plan():
    files = imported_files("cli.advise", "study.jobs.aggregate")
    assert "study/analysis/tables.py" in files
    assert "study/schema.py" not in files
    files = imported_files("study.snakemake_api.executor")
    assert "study/site.py" in files
    assert "study/plan.py" not in files


def test_planning_loads_nothing_heavy():
    modules = "mkscale.study.cell_list, mkscale.study.schedulers.submission"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dask", "llvmlite", "pandas", "scipy", "sklearn", "zarr"} & set(loaded)


def environment(name):
    listed = yaml.safe_load((ROOT / f"envs/{name}.yaml").read_text())["dependencies"]
    return [
        item for entry in listed for item in (entry["pip"] if isinstance(entry, dict) else [entry])
    ]


@pytest.mark.parametrize("name", ["cpu", "gpu", pytest.param("pymks", marks=needs_pymks)])
def test_each_jobs_imports_are_in_its_environment_file(name):
    started = [*PACKAGE.glob("study/jobs/*.py"), *PACKAGE.glob("study/report/figures/*.py")]
    started += PACKAGE.glob("io/formats/*.py")
    modules = [str(path.relative_to(PACKAGE).with_suffix("")) for path in started]
    engine = "study.engines.pymks" if name == "pymks" else "study.engines.spectral"
    files = imported_files(*modules, "study.engines.own", engine)
    tops = {module.partition(".")[0] for file in files for module in imports_of(file)}
    known = packages_distributions()
    needed = {known.get(top, [top])[0].lower() for top in tops - sys.stdlib_module_names}
    needed = {CONDA_NAMES.get(package, package).replace("_", "-") for package in needed}
    needed -= {"mkscale", *IMPLIED, *OPTIONAL, *(ONLY_ON_GPUS if name != "gpu" else [])}
    if name != "pymks":  # The figure of task graphs imports these only where it has them.
        needed -= {"pymks", "dask-ml"}
    assert {"numpy", "zarr", "matplotlib-base"} < needed
    assert needed <= {re.match(r"[\w-]+", item)[0] for item in environment(name)}


def test_all_conda_environments_have_the_same_libraries():
    assert set(environment("cpu")) <= set(environment("pymks")) & set(environment("gpu"))


def test_help_loads_nothing_heavy():
    code = """
import contextlib, sys
from mkscale.cli.main import main
for command in "info describe label fit predict score trace advise compare".split():
    sys.argv[1:] = [command, "--help"]
    with contextlib.suppress(SystemExit):
        main()
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", code], text=True, capture_output=True, check=True)
    assert done.stdout.count("usage: mkscale") == 9
    assert not {"dask", "matplotlib", "pandas", "scipy", "snakemake"} & set(done.stderr.split())


@pytest.mark.parametrize("features", ["two_point", "response"])
def test_predicting_one_small_file_loads_nothing_that_only_fitting_needs(tmp_path, features):
    np.save(tmp_path / "x.npy", x := synthesize(12, shape=(16, 16)))
    model = PropertyModel(features=features, regressor="gp").fit(x, np.arange(12))
    model.save(tmp_path / "k.model")
    code = "import sys; from mkscale.cli.main import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, "predict", "k.model", "x.npy", "--shape", "16,16"]
    loaded = subprocess.check_output([*command, "-o", "k.csv"], text=True, cwd=tmp_path).split()
    assert len((tmp_path / "k.csv").read_text().splitlines()) == 13
    assert not {"dask.array", "distributed", "scipy.stats", "sklearn"} & set(loaded)
