"""Random structures that are cut from an endless medium, whose true fraction is known."""

import numpy as np
from scipy import fft, special


def random_structure(rng, grid, length, kind="gaussian", fraction=0.3):
    """`length` is that of the correlation, perhaps for each axis, or a sphere's radius."""
    lengths = np.broadcast_to(length, len(grid))
    box = [
        fft.next_fast_len(int(size + 6 * own), True)
        for size, own in zip(grid, lengths, strict=True)
    ]
    if kind == "spheres":
        shifts = np.meshgrid(*(fft.fftfreq(size, 1 / size) for size in box), indexing="ij")
        ball = sum(one**2 for one in shifts) <= length**2
        middles = rng.random(box) > (1 - fraction) ** (1 / ball.sum())
        whole = fft.irfftn(fft.rfftn(middles) * fft.rfftn(ball), box) > 0.5
    else:
        waves = np.meshgrid(*(2 * np.pi * fft.fftfreq(n) for n in box), indexing="ij", sparse=True)
        squares = sum((own * one) ** 2 for own, one in zip(lengths, waves, strict=True))
        gain = {
            "gaussian": lambda: np.exp(-squares / 4),
            "exponential": lambda: (1 + squares) ** (-(len(grid) + 1) / 4),
            "two scales": lambda: (
                np.exp(-squares / 4) + 6 ** (len(grid) / 2) / 2 * np.exp(-9 * squares)
            ),
        }[kind]()
        spectrum = fft.rfftn(rng.standard_normal(box, np.float32))
        field = fft.irfftn(spectrum * gain[..., : spectrum.shape[-1]].astype(np.float32), box)
        whole = field > special.ndtri(1 - fraction) * np.sqrt(np.mean(gain**2))
    return whole[*map(slice, grid)].astype(np.uint8)
