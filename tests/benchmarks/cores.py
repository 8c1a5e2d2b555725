"""Time `fit` and `predict` on 1, 2, 4, … workers, up to this machine's cores."""

import argparse
import tempfile
from functools import partial

import fits

from mkscale.compute.machine import usable_cores


def main():
    cores = usable_cores()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=min(max(2000, 500 * cores), 8000))
    parser.add_argument("--size", type=int, default=51, help="of each axis of the grid")
    options = parser.parse_args()
    fits.enter_cell_environment()
    chunks = min(max(8, cores * (2 if cores <= 32 else 1)), options.samples)
    print(f"{options.samples:,} samples of {options.size}³ in {chunks} chunks; medians of 3.\n")
    print("| Workers | `fit`, s | Speed-up | `predict`, s | Speed-up |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        store, y = fits.stored(folder, options.samples, chunks, (options.size,) * 3)
        alone = None
        for workers in sorted({cores, *(2**n for n in range(cores.bit_length()))}):
            with fits.cluster(workers):
                works = (
                    partial(fits.fit, store, y),
                    partial(fits.predict, fits.fit(store, y), store),
                )
                seconds = fits.median_seconds(*works, repeats=3)
            alone = alone or seconds
            cells = [
                f"{own:.3f} | {one / own:.1f}×" for own, one in zip(seconds, alone, strict=True)
            ]
            print(f"| {workers} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
