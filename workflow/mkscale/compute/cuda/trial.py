"""A tiny problem on a GPU and on the CPU, so that a broken set-up cannot give wrong results."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from mkscale.compute.base import Device
from mkscale.compute.host import Host
from mkscale.errors import ConvergenceError, MkscaleError

_TOLERANCE = 1e-3  # of an answer's largest value


def require_agreement(
    subject: str, work: Callable[[Device], Sequence[np.ndarray]], device: Device
) -> None:
    expected = work(Host())
    with suppress(ConvergenceError):
        if all(_is_close(*pair) for pair in zip(work(device), expected, strict=True)):
            return
    raise MkscaleError(
        f"The GPU and the CPU disagree on the {subject} of a tiny test problem, so the GPU is not "
        "used. Check that CuPy, CUDA and the driver suit each other, or use the `device` cpu."
    )


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    scale = np.max(abs(expected), where=np.isfinite(expected), initial=0)
    return np.allclose(found, expected, rtol=0, atol=_TOLERANCE * scale)


def statistics(device: Device) -> list[np.ndarray]:
    """It takes a few samples through each step of a fit."""
    xp, grid = device.xp, (5, 4, 7)
    rng = np.random.default_rng(0)
    weights = device.upload(rng.random((5, 4, 4), np.float32))
    for _, batch in device.batches(rng.integers(0, 3, (3, *grid), np.uint8), 3):
        masks = device.masks(batch, [1])
    power = device.power(masks.by_phase[1], grid, weights=weights)
    rows, centred = xp.reshape(power, (3, -1)), device.empty(3, 80)
    total = device.upload(np.zeros(80))
    squares = device.centre(rows, rows[0, :], centred, total)
    found = [masks.counts, xp.max(masks.highest), centred, total, squares]
    found += [device.projections(centred, rows), device.inverse(power, grid, grid)]
    found.append(xp.abs(xp.linalg.qr(device.cast(rows.T, np.float64))[1]))
    return [device.download(values) for values in found]
