"""What a reader should know of a study's timings before relying on them."""

from collections.abc import Iterator

import pandas as pd

from mkscale.analysis.summary import NOISY


def cautions(cells: pd.DataFrame) -> Iterator[str]:
    """`cells` is the summary, with the columns of the traces."""
    timed = cells[cells["status"] == "ok"]
    for (engine, flag), flagged in timed.groupby(["engine", "flag"]):
        yield f"Flagged: {len(flagged)} of the {engine!s} cells ({flag!s})."
    if noisy := int((timed["variation"] > NOISY).sum()):
        yield (
            f"Noisy: the repeats of {noisy} of the {len(timed)} timed cells vary by more than "
            f"{NOISY:.0%}. The conclusions allow for that; repeat_until or an exclusive node helps."
        )
    if len(fits := timed[(timed["stage"] == "fit") & (timed["regressor"] == "gp")]):
        yield _outside_the_workers(fits)


def _outside_the_workers(fits: pd.DataFrame) -> str:
    """A trace ends with its last task, so no diagnosis can name this cause."""
    said = "The client fits the Gaussian process after the last task, so no worker speeds it up."
    largest = fits[fits["samples"] == fits["samples"].max()]
    rest = (largest["median_seconds"] - largest["makespan"]).dropna()
    if rest.empty or rest.median() <= 0:
        return said
    return (
        f"{said} About {rest.median():.2g} s of a fit of {largest['samples'].max():,} samples "
        "lie outside its trace."
    )
