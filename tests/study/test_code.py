"""Which edits change a job's code."""

import ast
import random
from pathlib import Path

import numpy as np
import pytest

from in_process import Study
from mkscale import synthesize
from mkscale.study import provenance, recipes
from studies import small_study

pytestmark = pytest.mark.usefixtures("folder")


def hash_of(text, monkeypatch):
    name = f"{random.getrandbits(64)}.py"
    Path(name).write_text(text)
    monkeypatch.setattr(provenance, "PACKAGE", Path.cwd())
    return provenance.hash_of(name)


def test_comments_docstrings_and_formatting_change_no_hash(monkeypatch):
    for path in random.Random(0).sample(sorted(provenance.PACKAGE.rglob("*.py")), 25):
        tree = ast.parse(text := path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body.insert(0, ast.Expr(ast.Constant("Other words.")))
        rewritten = f"# A comment.\n{ast.unparse(tree)}"
        assert hash_of(rewritten, monkeypatch) == hash_of(text, monkeypatch), path


def test_any_other_edit_does(monkeypatch):
    values = ["0", "0.0", "False", "None", "''", "'0'", "b''", "[]", "()", "{**a}", "{None: a}"]
    texts = [f"x = {value}" for value in values]
    texts += [
        "if a:\n b\nc",
        "if a:\n b\n c",
        "x[:1]",
        "x[1:]",
        "def f(*, a=None): b",
        "def f(*, a): b",
    ]
    assert len({hash_of(text, monkeypatch) for text in texts}) == len(texts)


def files_by_job(dataset=None, site=None, model=None, **sweep):
    (cell,) = Study(
        small_study(sweep, dataset=dataset, model=model or {}), site=site
    ).cells.values()
    found, waiting = {}, [cell]
    while waiting:
        job = waiting.pop()
        found[job.name] = set(job.recipe.code)
        waiting += [needed for jobs in job.needs.values() for needed in jobs]
    return found


def users_of(file, **options):
    return {job for job, files in files_by_job(**options).items() if file in files}


def test_an_edit_spares_the_jobs_that_cannot_depend_on_it():
    assert users_of("physics/plain.py") == {"label"}
    assert users_of("physics/plain.py", model={"features": "response"}) == {"label", "run_cell"}
    assert users_of("model/pca_solver.py") == users_of("study/measure/watch.py") == {"run_cell"}
    assert users_of("model/pca_solver.py", engine="pymks") == set()
    assert users_of("model/pca_solver.py", stage="label") == set()
    assert users_of("physics/plain.py", stage="label") == {"run_cell"}
    for unused in (
        "study/engines/pymks.py",
        "study/report/figures/scaling.py",
        "io/formats/tiff.py",
    ):
        assert users_of(unused) == set()


def test_an_edit_of_a_reader_reads_the_sources_again():
    np.save("a.npy", synthesize(75, shape=(5, 6)))
    dataset = {"source": "a.npy", "shape": [5, 6]}
    assert users_of("io/formats/numpy.py", dataset=dataset, stage="pca") == {"ingest"}


# A job may import these, although an edit of them changes none of its results.
SHAPE_NO_RESULT = ("__init__.py", "errors.py", "files.py", "progress.py", "study/jobs/runner.py")
SHAPE_NO_RESULT += ("study/layout.py", "study/provenance.py")
# Nor do these for what the key's files import: they only place, time or describe the work, or
# serve another command.
UNUSED_BY = {
    "io/store.py": "compute/",
    "compute/packing.py": "compute/",
    "study/jobs/synthesize.py": "compute/machine.py",
    "study/jobs/reference.py": "compute/machine.py",
    "study/machine.py": ("compute/machine.py", "study/cells.py"),
    "study/measure/cluster.py": "compute/cuda/",
    "compute/arrays.py": "compute/cuda/",
    "study/analysis/": ("io/", "units.py"),
    "study/figures.py": ("study/datasets.py", "study/plan.py"),
    "study/report/panels.py": "io/store.py",
    "study/report/figures/task_graphs.py": ("compute/", "model/", "synthesis.py", "study/"),
    "study/engines/pymks.py": "study/engines/base.py",  # for the figure of its graphs
    "study/measure/stages.py": "study/engines/solver.py",  # Stage label lists it.
    "model/": ("physics/", "options.py", "spacing.py", "units.py"),
}


def ours_imported_by(file):
    for name in provenance.imports_of(file):
        stem = name.removeprefix("mkscale.").replace(".", "/")
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if name.startswith("mkscale.") and (provenance.PACKAGE / path).is_file():
                yield path


@pytest.mark.parametrize(
    "entries",
    [
        *([job] for job in ("synthesize", "ingest", "label", "rechunk", "reference", "aggregate")),
        ["targets", "measured targets"],
        ["run_cell", "spectral", "solvers"],
        ["run_cell", "pymks"],
        ["run_cell", "own"],
        ["plot", "task graphs"],
        ["page"],
    ],
    ids=" + ".join,
)
def test_a_jobs_list_of_code_has_all_that_its_files_import(entries):
    places = [place for entry in entries for place in recipes.CODE[entry].split()]
    listed = provenance.code_of(f"study/jobs/{entries[0]}.py", *places)
    missing = {
        f"{file} imports {imported}"
        for file in listed
        if file.endswith(".py")
        for imported in set(ours_imported_by(file)) - listed.keys()
        if not imported.startswith(SHAPE_NO_RESULT)
        and not any(file.startswith(by) and imported.startswith(of) for by, of in UNUSED_BY.items())
    }
    assert not missing, "\n".join(sorted(missing))
