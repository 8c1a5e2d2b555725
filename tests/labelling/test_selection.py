"""`mkscale label` with --region or --samples."""

import numpy as np
import pandas as pd
import pytest

from commands import run
from mkscale import synthesize

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]


def label(*options, output="out.csv", tile=("--tile=6,5",)):
    scan = 1 + np.asarray(synthesize(1, shape=(24, 21))[0], np.uint8)
    scan[23, 19] = 0  # Only the last tile has the first phase.
    np.save("scan.npy", scan)
    material = "--property=conductivity", "--conductivity=5,1,9"
    printed = run("label", "scan.npy", *material, *tile, "-o", output, *options)
    return pd.read_csv(output, index_col="sample"), printed


def test_a_region_has_the_whole_scans_labels_of_the_tiles_inside_it():
    whole, _ = label(output="whole.csv")
    part, printed = label("--region", "5:18,:14")
    assert list(part.index) == [f"scan.npy@{y}_{x}" for y in (6, 12) for x in (0, 5)]
    pd.testing.assert_frame_equal(part, whole.loc[part.index])
    assert "12 more are left out" in printed
    assert "--labelled-only" in printed


def test_a_larger_choice_resumes_a_smaller_one():
    few, _ = label("--samples=3")
    more, printed = label("--samples=7")
    assert (len(few), len(more)) == (3, 7)
    pd.testing.assert_frame_equal(few, more.loc[few.index])
    assert "3 of 7 samples are done already" in printed
    with pytest.raises(SystemExit, match="--samples and --region that include its own"):
        label("--samples=3")
    assert "7 of 16 samples are done already" in label()[1]


def test_the_choice_is_made_within_the_region():
    part, _ = label("--samples=3", "--region=18:,:")
    assert [name.split("@")[1][:2] for name in part.index] == ["18"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--region=1:11,:"], "No tile of 6,5 lies wholly inside --region 1:11,:"),
        (["--region=:,0:22"], "past the end.*axis 1, keep within 0:21"),
        (["--region=24:,:"], "past the end"),
        (["--region=:,:,:"], "one range for each axis.*24,21"),
        (["--samples=17"], "--samples is 17.*only 16 samples"),
        (["--samples=5", "--region=:6,:"], "only 4 samples"),
    ],
)
def test_a_choice_that_the_scan_lacks(options, message):
    with pytest.raises(SystemExit, match=message):
        label(*options)


def test_a_region_needs_tiles():
    with pytest.raises(SystemExit, match="Give --tile too"):
        label("--region=:6,:", tile=())


@pytest.mark.parametrize("region", ["6,:", "-6:,:", "0:12:2,:", "6:6,:", ":0,:", ""])
def test_a_region_that_is_no_ranges(region, capsys):
    with pytest.raises(SystemExit):
        label("--region", region)
    assert "argument --region:" in capsys.readouterr().err
