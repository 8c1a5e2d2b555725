import fcntl
import gc
import json
import os
import shutil
import subprocess
from pathlib import Path

# pytest's workers fill the cores, so the libraries' own threads would only spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pytest

from stand_in_pbs import StandInPbs
from studies import Project, two_datasets

# The slowest files go first, so that no worker is left alone with one.
_SLOW_FILES = [
    "cluster/test_pbs_study.py",
    "workflow/test_own_engines.py",
    "workflow/test_reruns.py",
    "gpu/test_stand_in_cells.py",
    "study/measure/test_nodes.py",
    "cli/test_doctor.py",
    "study/report/test_figures.py",
    "workflow/test_studies.py",
    "study/report/test_page.py",
    "cli/test_fit_choice.py",
    "study/measure/test_stages.py",
    "study/report/test_reader.py",
    "study/measure/test_cell.py",
    "cli/test_commands.py",
    "workflow/test_profiles.py",
    "study/measure/test_supervisor.py",
]


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files of the most tests


def pytest_collection_modifyitems(items):
    ranks = {Path(__file__).parent / file: rank for rank, file in enumerate(_SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or every full collection would walk through all that the tests have imported


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("MKSCALE_TEST_DATA")
    if not folder:
        pytest.skip("MKSCALE_TEST_DATA does not name the folder of test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def plates_file(data_folder):
    return data_folder / "plates-500.npz"


@pytest.fixture(scope="session")
def transcripts():
    """Exchanges with a real OpenPBS 23.06, by name."""
    exchanges = json.loads(
        (Path(__file__).parent / "study/schedulers/pbs_replies.json").read_text()
    )
    return {exchange["name"]: exchange for exchange in exchanges}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module", params=[1, 2], ids="{}-workers".format)
def client(request, tmp_path_factory):
    from clusters import local_cluster

    with local_cluster(request.param, 1, None, tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.fixture
def stand_in_gpus(monkeypatch, tmp_path_factory):
    """What a process needs in its environment to find two GPUs that are not there."""
    if not shutil.which("c++"):
        pytest.skip("The stand-in for CuPy needs a C++ compiler.")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (kernels := tmp_path_factory.getbasetemp().parent / "kernels").mkdir(exist_ok=True)
    folders = [Path(__file__).parent / "gpu/stand_in", Path(__file__).parents[1] / "workflow"]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders)), "STAND_IN_KERNELS": str(kernels)}


@pytest.fixture
def pbs(tmp_path_factory, monkeypatch):
    """Stand-in PBS commands, first on the PATH."""
    server = StandInPbs(tmp_path_factory.mktemp("pbs")).install()
    monkeypatch.setenv("PATH", str(server.bin), prepend=os.pathsep)
    yield server
    server.install()
    subprocess.run([server.bin / "qdel", *server.unfinished()], check=False)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole study that has run. It is run once, whichever of pytest's workers asks first."""
    from mkscale import synthesize

    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    folder = shared / "a 'quoted' $folder"
    with (shared / "finished.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := shared / "finished.done").exists():
            shutil.rmtree(folder, ignore_errors=True)  # which a failed attempt has left
            project = Project.new(folder)
            np.save(folder / "own data.npy", synthesize(75, shape=(7, 9)))
            project.configure(two_datasets())
            project.snakemake()
            done.touch()
    return Project(folder)


@pytest.fixture
def project(finished, tmp_path):
    """A copy of the finished study, for one test to change."""
    return finished.copy(tmp_path / "it's $HOME")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """It opens a file, which must then raise no error and fetch nothing but itself."""
    page = browser.new_page(offline=True, viewport={"width": 1400, "height": 1000})
    faults, opened = [], ["data:", "blob:"]

    def open_file(path):
        opened.append(path.absolute().as_uri())
        page.goto(opened[-1])
        return page

    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith(tuple(opened)) or faults.append(sent))
    yield open_file
    page.close()
    assert faults == []
