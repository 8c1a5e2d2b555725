"""What a study found, in words."""

from collections.abc import Iterator

import pandas as pd

from mkscale.analysis.settings import USUAL_MODEL, model_in_words
from mkscale.analysis.summary import NOISY, engine_ratios

_TRACED = ["cell", "diagnosis", "makespan"]


def findings(summary: pd.DataFrame, traces: pd.DataFrame) -> Iterator[str]:
    counts = summary["status"].value_counts()
    listed = ", ".join(f"{count} {status}".replace("_", " ") for status, count in counts.items())
    yield f"Of {len(summary)} cells: {listed}."
    timed = summary[summary["status"] == "ok"].merge(traces[_TRACED], how="left")
    for model, cells in timed.groupby(list(USUAL_MODEL)):
        yield f"Model: {model_in_words(*model)}, in {len(cells)} of the timed cells."
    for _, cells in timed.groupby(["dataset", "stage", "engine", "device", *USUAL_MODEL]):
        largest = cells[cells["samples"] == cells["samples"].max()]
        best = largest.sort_values("median_seconds").iloc[0]
        verb = "was fastest" if len(largest) > 1 else "ran"
        yield (
            f"{best['dataset']}: {best['stage']} of {best['samples']:,} samples by {best['engine']}"
            f"{' on GPUs' * (best['device'] == 'gpu')} {verb} with {_shape(best)}, at "
            f"{best['median_seconds']:.3g} s and {best['peak_memory_bytes'] / 1e9:.2f} GB."
        ) + _scaling(largest)
    if len(fits := timed[(timed["stage"] == "fit") & (timed["regressor"] == "gp")]):
        yield _outside_the_workers(fits)
    for stage, ratios in engine_ratios(summary).items():
        yield f"In {stage}, pymks took {ratios} times as long as spectral."
    for dataset, cells in timed.dropna(subset="r2").groupby("dataset"):
        best = cells.sort_values("r2").iloc[-1]
        yield (
            f"{dataset!s}: the best held-out R² is {best['r2']:.3f}, against "
            f"{best['r2_volume_fraction']:.3f} from the volume fraction alone."
        )
    for (engine, flag), cells in timed.groupby(["engine", "flag"]):
        yield f"Flagged: {len(cells)} of the {engine!s} cells ({flag!s})."
    if noisy := int((timed["variation"] > NOISY).sum()):
        yield (
            f"Noisy: the repeats of {noisy} of the {len(timed)} timed cells vary by more than "
            f"{NOISY:.0%}. They are marked in the table; more repeats or an exclusive node help."
        )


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


def _shape(cell: pd.Series) -> str:
    return " and ".join(
        f"{cell[n]} {n[: -1 if cell[n] == 1 else None]}" for n in ("workers", "chunks")
    )


def _scaling(cells: pd.DataFrame) -> str:
    compared = cells[cells["baseline_workers"] < cells["workers"]]
    if compared.empty:
        return ""
    widest = compared.sort_values(["workers", "speedup"]).iloc[-1]
    why = f" {widest['diagnosis']}" if pd.notna(widest["diagnosis"]) else ""
    baseline = f"{widest['baseline_workers']:.0f}"
    return f" {_shape(widest)} gave {widest['speedup']:.2f}× the speed of {baseline}.{why}"
