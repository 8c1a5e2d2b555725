"""Which edits change a job's code."""

import ast
import random
from pathlib import Path

import numpy as np
import pytest

from in_process import Study
from mkscale import synthesize
from mkscale.study import provenance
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
    for unused in (
        "study/engines/pymks.py",
        "study/report/figures/chunks.py",
        "io/formats/tiff.py",
    ):
        assert users_of(unused) == set()


def test_an_edit_of_a_reader_reads_the_sources_again():
    np.save("a.npy", synthesize(75, shape=(5, 6)))
    dataset = {"source": "a.npy", "shape": [5, 6]}
    assert users_of("io/formats/numpy.py", dataset=dataset, stage="pca") == {"ingest"}
