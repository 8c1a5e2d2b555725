import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def plates_file():
    folder = os.environ.get("MKSCALE_TEST_DATA")
    if not folder:
        pytest.skip("MKSCALE_TEST_DATA does not name a folder with plates-500.npz")
    return Path(folder).resolve() / "plates-500.npz"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module", params=[1, 2], ids="{}-workers".format)
def client(request, tmp_path_factory):
    from mkscale.measure.cluster import local_cluster

    with local_cluster(request.param, 1, None, tmp_path_factory.mktemp("dask")) as client:
        yield client
