"""Which edits change a job's code."""

import ast
import random
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from in_process import Study
from mkscale import synthesize
from mkscale.study import code
from studies import site_of, small_study

pytestmark = pytest.mark.usefixtures("folder")


def hash_of(text, monkeypatch):
    name = f"{random.getrandbits(64)}.py"
    Path(name).write_text(text)
    monkeypatch.setattr(code, "PACKAGE", Path.cwd())
    return code.hash_of(name)


def test_comments_docstrings_and_formatting_change_no_hash(monkeypatch):
    for path in random.Random(0).sample(sorted(code.PACKAGE.rglob("*.py")), 25):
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


def test_a_job_has_only_the_solver_engine_and_device_that_it_uses():
    assert users_of("physics/willot.py") == {"label"}
    assert users_of("model/krylov.py") == users_of("measure/worker_process.py") == {"run_cell"}
    for unused in ("physics/conductivity.py", "engines/pymks.py", "compute/cuda/backend.py"):
        assert users_of(unused) == set()
    assert users_of("model/krylov.py", engine="pymks") == set()
    for file, sweep in {
        "compute/cuda/backend.py": {"device": "gpu"},
        "measure/nodes/leader.py": {"nodes": 2, "workers": 2},
    }.items():
        assert users_of(file) == set()
        assert users_of(file, site=site_of("slurm"), **sweep) == {"run_cell"}


def test_a_cell_has_only_the_features_and_the_regressor_that_it_uses():
    response, gp = {"features": "response"}, {"regressor": "gp"}
    for model, files in [
        (response, ["model/moments.py", "physics/lanczos.py", "physics/tuned.py"]),
        (gp, ["model/gaussian_process.py", "model/covariance.py", "model/likelihood.py"]),
    ]:
        assert not set(files) & files_by_job()["run_cell"]
        assert set(files) < files_by_job(model=model)["run_cell"]
    assert not [file for file in files_by_job(model=gp)["run_cell"] if "physics" in file]
    for unused in ("model/krylov.py", "model/statistics.py", "model/model_file.py"):
        assert users_of(unused, model=response | gp) == set()


def test_a_job_has_only_the_reader_that_it_uses():
    assert not [file for files in files_by_job().values() for file in files if "formats" in file]
    savemat("a.mat", {"x": (x := synthesize(75, shape=(5, 6)))})
    np.save("a.npy", x)
    used = {"a.npy": {"numpy_files", "binary"}, "a.mat": {"matlab", "hdf5", "hdf5_storage", "axes"}}
    for source, readers in used.items():
        files = files_by_job({"source": source, "shape": [5, 6]}, stage="pca")["ingest"]
        shared = {"__init__", "base", "choice", "turns"}
        assert {Path(f).stem for f in files if "formats" in f} == shared | readers
