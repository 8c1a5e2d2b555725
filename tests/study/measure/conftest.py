import shutil
from contextlib import chdir

import pytest

from in_process import Study
from studies import small_study


@pytest.fixture(scope="session")
def labelled_results(tmp_path_factory):
    with chdir(place := tmp_path_factory.mktemp("labelled")):
        Study(small_study()).targets("small").run()
    return place / "results"


@pytest.fixture
def labelled(labelled_results, folder):
    """A working folder that has the usual dataset of `small_study` and its targets already."""
    shutil.copytree(labelled_results, folder / "results")
    return folder
