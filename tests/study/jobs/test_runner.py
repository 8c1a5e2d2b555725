"""What every job does about its inputs, its stamp, and another job with the same output."""

import io
import threading
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from in_process import Study
from mkscale.errors import InputError
from mkscale.study.jobs.runner import run_stamped
from mkscale.study.layout import Layout
from mkscale.study.provenance import Stamps
from studies import small_study, wait_until

pytestmark = pytest.mark.usefixtures("folder")

LAYOUT = Layout(Path("results"))


def with_seed(seed):
    config = small_study()
    config["datasets"]["small"]["synthesize"]["seed"] = seed
    return Study(config)


def make(name, value, *inputs, during=lambda: None):
    def work(spec, output):
        during()
        output.write_text(str(spec["value"]))

    paths = {"inputs": [LAYOUT.root / given for given in inputs]}
    run_stamped(work, LAYOUT, {"value": value}, {}, None, paths, [LAYOUT.root / name])


def test_labels_are_never_paired_with_other_structures():
    with_seed(0).labels("small")[0].run()
    with_seed(1).structures("small").run()
    with pytest.raises(
        InputError, match=r"structures.zarr/zarr.json was made again after .*0.json"
    ):
        with_seed(1).targets("small").run()


def test_a_cell_refuses_data_of_other_settings_than_its_record_would_claim():
    next(iter(with_seed(0).cells.values())).prepare()
    (cell,) = with_seed(5).cells.values()
    with pytest.raises(InputError, match="is of other settings: seed changed from 0 to 5"):
        run_stamped(print, LAYOUT, *cell.recipe, cell.inputs, [cell.output])


def test_an_input_that_is_replaced_meanwhile_leaves_no_stamp():
    make("a", 1)
    with pytest.raises(InputError, match="replaced an input"):
        make("b", 1, "a", during=lambda: make("a", 2))
    assert Stamps(LAYOUT).read(LAYOUT.root / "b") is None


@pytest.mark.parametrize(("value", "runs"), [(1, 1), (2, 2)])
def test_a_second_job_waits_for_the_first_and_repeats_no_work(value, runs):
    started, printed = [], io.StringIO()
    second = threading.Thread(target=lambda: make("a", value, during=lambda: started.append(2)))

    def start_second():
        started.append(1)
        second.start()
        wait_until(lambda: "Waiting for another job" in printed.getvalue(), 30)

    with redirect_stdout(printed):  # capsys can lose what is printed while it is being read
        make("a", 1, during=start_second)
    second.join()
    assert started == [1, 2][:runs]
    assert Path("results/a").read_text() == str(value)
    assert Stamps(LAYOUT).read(Path("results/a")).settings == {"value": value}
