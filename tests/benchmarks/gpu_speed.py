"""Time fits against bare cuFFT, and the solvers and response features against one CPU core."""

import argparse
import tempfile
from functools import partial

import cupy
import fits
import numpy as np
from threadpoolctl import threadpool_limits

import mkscale
from mkscale.compute import machine, stopwatch
from mkscale.compute.arrays import to_host
from mkscale.compute.cuda.backend import Cuda

GOAL = 3
MATERIALS = {"young": [2.4, 120], "poisson": [0.3, 0.3]}
SOLVERS = {
    "C11 at contrast 50": partial(mkscale.effective_stiffness, **MATERIALS),
    "C11 in float64": partial(mkscale.effective_stiffness, **MATERIALS, tol=1e-6),
    "the stiffness tensor": partial(mkscale.stiffness_tensor, **MATERIALS),
    "C11 with voids": partial(mkscale.effective_stiffness, young=[0, 1], poisson=[0.3, 0.3]),
    "k11 at contrast 50": partial(mkscale.effective_conductivity, conductivity=[1, 50]),
    "k11 with voids": partial(mkscale.effective_conductivity, conductivity=[0, 1]),
}


def bare_seconds(there):
    """Of float32 samples that are on the GPU already, in the batches of a fit."""
    device = Cuda()
    with device.working():
        batches = device.batches(there, device.batch_size(there[0, ...].size))
        ready = [device.cast(batch, np.float32) for _, batch in batches]

    def transform():
        with device.working():
            for batch in ready:
                device.fft.rfftn(batch, axes=(1, 2, 3))

    return fits.median_seconds(transform, repeats=9)[0]


def time_fits(x, y):
    there, model = cupy.asarray(x), mkscale.PropertyModel(3, 4, device="gpu")
    pca, bare = mkscale.TwoPointPCA(device="gpu"), bare_seconds(there)
    print(f"{len(x):,} samples of {x.shape[1]}³; medians of 9.")
    print(f"The goal for a fit is at most {GOAL} times bare cuFFT.\n")
    print(f"| Work | ms | ÷ bare cuFFT |\n|---|---|---|\n| bare cuFFT | {bare * 1e3:.1f} | |")
    works = {
        "`TwoPointPCA.fit`, CuPy samples": partial(pca.fit, there),
        "`TwoPointPCA.fit`, NumPy samples": partial(pca.fit, x),
        "`PropertyModel.fit`, CuPy samples": partial(model.fit, there, y),
        "`PropertyModel.fit`, NumPy samples": partial(model.fit, x, y),
        "`predict`, CuPy samples": partial(model.predict, there),
        "`predict`, NumPy samples": partial(model.predict, x),
    }
    for name, work in works.items():
        print_ratio(name, *fits.median_seconds(work, repeats=9), bare)
    stopwatch.start()
    model.fit(x, y)
    sections = [f"{name} {sum(calls) * 1e3:.1f}" for name, calls in stopwatch.stop().items()]
    return bare, f"The sections of a fit of NumPy samples, in ms: {', '.join(sections)}."


def time_cell(x, bare):
    if machine.granted().obstacle(1, 2):  # This process already holds an exclusive GPU.
        return
    with tempfile.TemporaryDirectory() as folder:
        store, y = fits.stored(folder, len(x), 2, x.shape[1:])
        with fits.cluster(1, gpus=1):
            (seconds,) = fits.median_seconds(partial(fits.fit, store, y, "gpu"), repeats=9)
    print_ratio("`PropertyModel.fit` on a Dask worker, reading included", seconds, bare)


def print_ratio(name, seconds, bare):
    print(f"| {name} | {seconds * 1e3:.1f} | {seconds / bare:.1f} |", flush=True)


def solvers(few):
    """Each kind of element under each boundary, with its name."""
    yield "tortuosity", partial(mkscale.tortuosity, phase=1)
    for boundary in ("periodic", "faces"):
        for name, solve in SOLVERS.items():
            yield f"{name}, {boundary}", partial(solve, boundary=boundary)
        response = mkscale.ResponseFeatures(boundary=boundary).fit(few)
        yield f"response features, {boundary}", response.transform


def time_solvers(x):
    many, few = x[:64], x[:4]
    print(f"\nThe GPU solves {len(many)} samples and the core the first 4; medians of 3.\n")
    print("| Work | GPU, ms a sample | One core, ms a sample | Core ÷ GPU |\n|---|---|---|---|")
    for name, work in solvers(few):
        gpu, cpu = fits.median_seconds(
            lambda work=work: to_host(work(cupy.asarray(many))), partial(work, few), repeats=3
        )
        gpu, cpu = 1e3 * gpu / len(many), 1e3 * cpu / len(few)
        print(f"| {name} | {gpu:.3g} | {cpu:.3g} | {cpu / gpu:.3g} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--size", type=int, default=51, help="of each axis of the grid")
    options = parser.parse_args()
    x = fits.structures(options.samples, (options.size,) * 3)
    with threadpool_limits(1):
        bare, sections = time_fits(x, fits.targets(x))
        time_cell(x, bare)
        print(f"\n{sections}")
        time_solvers(x)


if __name__ == "__main__":
    main()
