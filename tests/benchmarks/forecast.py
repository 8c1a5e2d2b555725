"""Forecast a study's largest `fit` cells from those with at most 1,000 samples."""

import argparse
import sys
from pathlib import Path

from mkscale.study.analysis.scaling import ScalingModel
from mkscale.study.analysis.timings import read_timings

KIND = {"dataset": "composites", "stage": "fit", "engine": "spectral", "layout": "rechunked"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="?", default=Path("results-full/runs.csv"))
    runs = read_timings(parser.parse_args().runs, KIND | {"status": "ok"})
    model = ScalingModel(runs[runs["samples"] <= 1000])
    sizes = ["samples", "chunks", "workers"]
    largest = runs[runs["samples"] == runs["samples"].max()]
    cells = largest.groupby(sizes)[["seconds", "peak_memory_bytes"]].median().reset_index()
    worst = 0
    for curve in (model.time, model.memory):
        table = cells[[*sizes, curve.column]].join(curve(model.placed(cells)))
        table["error"] = table["middle"] / table[curve.column] - 1
        print(table.to_string(index=False, float_format="{:.3g}".format))
        worst = max(worst, table["error"].abs().max())
    print(f"The worst error is {worst:.1%}; the goal is 20 %.")
    sys.exit(int(worst > 0.2))


if __name__ == "__main__":
    main()
