import numpy as np
import pandas as pd
import pytest

from mkscale.study.analysis.columns import SIZES
from mkscale.study.analysis.comparison import compared, joint_differences, timings_of
from simulated import completed, grid, simulated_runs

STUDIES = 100
CELLS = grid()


def study(cells, seed, **options):
    return completed(simulated_runs(CELLS.head(cells), seed, **{"repeats": 5} | options))


def findings(old, new, threshold=0.1):
    return compared(old, new, threshold)["findings"].tolist()


def verdicts(pairs, threshold):
    """Judge the times of many pairs of studies, and check the first against all of `compared`."""
    old, new = (
        timings_of(
            pd.concat(side, keys=range(len(pairs)), names=["pair"]).groupby(["pair", *SIZES])
        )
        for side in zip(*pairs, strict=True)
    )
    found = [
        joint_differences(old.loc[pair], new.loc[pair], threshold)["verdict"].tolist()
        for pair in range(len(pairs))
    ]
    assert findings(*pairs[0], threshold) == [[] if one == "tie" else [one] for one in found[0]]
    return np.array(found)


@pytest.mark.parametrize(("cells", "job_noise"), [(1, 0), (48, 0), (12, 0.06), (48, 0.12)])
def test_unchanged_studies_seldom_raise_an_alarm_even_with_no_threshold(cells, job_noise):
    studies = [study(cells, seed, job_noise=job_noise) for seed in range(2 * STUDIES)]
    found = verdicts(list(zip(studies[::2], studies[1::2], strict=True)), threshold=0)
    assert (found == "slower").any(axis=1).mean() < 0.05


@pytest.mark.parametrize(("cells", "slowed"), [(1, 1), (5, 2), (48, 1), (48, 24), (12, 12)])
def test_a_slow_down_of_30_per_cent_is_found_in_its_cells_alone(cells, slowed):
    pairs = [(study(cells, 2 * seed), study(cells, 2 * seed + 1)) for seed in range(STUDIES // 2)]
    for _, new in pairs:
        new.loc[: 5 * slowed - 1, "seconds"] *= 1.3
    found = verdicts(pairs, threshold=0.1)
    assert (found[:, :slowed] == "slower").mean() >= 0.95
    assert (found[:, slowed:] == "tie").all()


def test_slow_downs_of_different_sizes_are_not_taken_for_noise():
    cells = grid(samples=[2000], chunks=[48], workers=[4, 8, 16, 24, 48])
    old, new = (simulated_runs(cells, repeats=5, serial=serial) for serial in (0.002, 0.01))
    assert findings(completed(old), completed(new)) == [["slower"]] * 5


def test_failed_repeats_and_more_memory_are_found():
    old, new = study(2, 0), study(2, 1)
    new.loc[:2, ["status", "seconds"]] = ["error", np.nan]
    new.loc[5:, "peak_memory_bytes"] *= 2
    assert findings(old, new) == [["no longer finishes"], ["more memory"]]


def test_a_sure_but_small_change_is_left_to_the_threshold():
    old, new = study(6, 0, noise=0.001), study(6, 1, noise=0.001)
    new["seconds"] *= 1.05
    assert findings(old, new) == [[]] * 6
    assert findings(old, new, threshold=0.02) == [["slower"]] * 6
    assert findings(new, old, threshold=0.02) == [["faster"]] * 6


def test_single_runs_are_judged_by_the_other_cells_or_not_at_all():
    old, new = study(30, 0, repeats=1), study(30, 1, repeats=1)
    new.loc[0, "seconds"] *= 2
    assert findings(old, new) == [["slower"]] + [[]] * 29
    assert compared(old.head(2), new.head(2), 0.1)["ratio_low"].isna().all()


@pytest.mark.parametrize(
    ("column", "before", "after", "lost"),
    [
        ("r2", 0.99, 0.95, True),
        ("r2", 0.99, 0.985, False),
        ("r2", -1000, -3000, False),
        ("singular_value_error", 1e-8, 1e-3, True),
        ("singular_value_error", 1e-8, 1e-6, False),
        ("singular_value_error", 0.1, 0.17, False),
    ],
)
def test_lost_accuracy_is_flagged(column, before, after, lost):
    old, new = (study(1, 0).assign(**{column: value}) for value in (before, after))
    assert findings(old, new) == [["less accurate"] * lost]


def test_a_lost_r2_is_flagged_without_singular_values():
    old, new = (study(1, 0).assign(r2=r2, r2_volume_fraction=0.5) for r2 in (0.9, np.nan))
    assert findings(old, new) == [["less accurate"]]
