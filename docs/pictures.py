"""Draw the pictures of the page of concepts and of the gallery into docs/images."""

import contextlib
import runpy
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle

import mkscale

DOCS = Path(__file__).resolve().parent
BLUE, ORANGE, PALE = "#0072B2", "#D55E00", "#DCE9F2"
PHASES = ListedColormap([PALE, BLUE])
ARROW = {"arrowstyle": "-|>", "color": ORANGE, "linewidth": 2, "shrinkA": 0, "shrinkB": 0}


def panels(rows: int, columns: int, height: float) -> tuple[Figure, list]:
    figure = plt.figure(figsize=(6, height), layout="constrained")
    all_axes = list(np.ravel(figure.subplots(rows, columns)))
    for axes in all_axes:
        axes.set_aspect("equal")
        axes.axis("off")
    return figure, all_axes


def arrow(axes, start, end, text, **place) -> None:
    axes.annotate("", end, start, arrowprops=ARROW, annotation_clip=False)
    axes.text(*end, text, color=ORANGE, **place)


def grid_axes() -> Figure:
    figure, (image, stack) = panels(1, 2, 2.9)
    slices = mkscale.synthesize(1, shape=(32, 32, 32))[0]
    for axes, title, depths in (image, "An image", [0]), (stack, "A stack of slices", [3, 2, 1, 0]):
        for depth in depths:
            left, top = 3.5 * depth, -3.5 * depth
            extent = left, left + 32, top + 32, top
            axes.imshow(slices[3 * depth], cmap=PHASES, extent=extent, zorder=-depth)
            axes.add_patch(Rectangle((left, top), 32, 32, fill=False, zorder=-depth))
        down = len(depths) > 1  # the number of the axis that runs down
        arrow(axes, (-3, 0), (-3, 35), f"y: axis {down + 0}, C{down + 1}{down + 1}", va="top")
        across = f" x: axis {down + 1},\n C{down + 2}{down + 2}"
        arrow(axes, (-3, 0), (46, 0), across, va="center")
        axes.set(title=title, xlim=(-6, 68), ylim=(42, -20))
    arrow(stack, (-3, 0), (11, -14), " z: axis 0, C11", va="bottom")
    return figure


def voigt_order() -> Figure:
    figure, all_axes = panels(2, 3, 3.6)
    cube = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
    onto_page = np.array([[0.4, 0.4], [0, -1], [1, 0]])  # z recedes, y runs down and x across
    loads = [(0, 0, 0.9), (1, 1, 0.45), (2, 2, 0.45), (1, 2, -0.4), (0, 2, 0.6), (0, 1, -0.6)]
    for number, (axes, (a, b, amount)) in enumerate(zip(all_axes, loads, strict=True), 1):
        strain = np.zeros((3, 3))
        strain[a, b] = amount
        for corners, style in (cube, {"color": "0.75"}), (cube + cube @ strain, {"color": BLUE}):
            for i, j in zip(
                *np.nonzero(np.triu(abs(cube[:, None] - cube).sum(2) == 1)), strict=True
            ):
                axes.plot(*(corners[[i, j]] @ onto_page).T, **style)
        front = (cube + cube @ strain)[[0, 1, 3, 2]] @ onto_page
        axes.add_patch(Polygon(front, color=PALE, zorder=0))
        kind = f"stretch along {'zyx'[a]}" if a == b else f"shear of {'zyx'[a]} and {'zyx'[b]}"
        axes.set(title=f"{number} = {a + 1}{b + 1}\n{kind}", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    return figure


def boundaries() -> Figure:
    figure, all_axes = panels(1, 2, 3.3)
    tile = mkscale.synthesize(1, shape=(200, 200), family="bicontinuous", seed=4)[0, :70, :70]
    ways = {"wrap": '"periodic": repeated', "symmetric": '"faces": mirrored'}
    for axes, (mode, title) in zip(all_axes, ways.items(), strict=True):
        axes.imshow(np.pad(tile, 45, mode), cmap=PHASES)
        axes.add_patch(Rectangle((44.5, 44.5), 70, 70, fill=False, color=ORANGE, linewidth=2))
        axes.set_title(title)
    return figure


def response() -> Figure:
    figure, all_axes = panels(2, 3, 4.3)
    down, across = np.indices((108, 108)) % 36 - 17.5
    discs = (np.hypot(down, across) < 36 / np.sqrt(2 * np.pi)).astype(np.uint8)  # half the area
    x = np.stack([discs, 1 - discs])
    statistics = mkscale.two_point(x, correlations=[(1, 1)])[..., 0]
    solving = {"conductivity": [1, 50], "axis": 1, "boundary": "periodic"}
    flux = np.linalg.norm(mkscale.conduction_fields(x, **solving).flux, axis=-1)
    for n, k in enumerate(mkscale.effective_conductivity(x, **solving)):
        structure, correlation, flow = all_axes[3 * n : 3 * n + 3]
        structure.imshow(x[n], cmap=PHASES)
        structure.set_title(["Conducting islands", "A conducting matrix"][n])
        correlation.imshow(statistics[n], cmap="Greys", vmin=0, vmax=0.5)
        correlation.set_title("Two-point statistics")
        flow.imshow(flux[n], cmap="inferno", norm="log", vmin=1, vmax=100)
        flow.set_title(f"Flux →, k = {k:.1f}")
    return figure


def cells() -> Figure:
    figure, (sweep, cell) = panels(1, 2, 2.7)
    for row, samples in enumerate([12, 24, 48]):
        sweep.text(-0.1, row + 0.45, f"{samples} samples", ha="right", va="center")
        for column in range(3):
            colour = ORANGE if (row, column) == (0, 1) else PALE
            sweep.add_patch(Rectangle((column, row), 0.9, 0.9, color=colour))
    for column, workers in enumerate([1, 2, 4]):
        sweep.text(column + 0.45, -0.1, workers, ha="center")
    sweep.text(-0.1, -0.1, "workers", ha="right")
    sweep.set(title="A sweep of nine cells", xlim=(-1.6, 3), ylim=(3.1, -0.5))
    samples = mkscale.synthesize(12, shape=(32, 32)).reshape(2, 2, 3, 32, 32)
    for worker, chunk, sample in np.ndindex(2, 2, 3):
        left, top = 3.8 * chunk + 1.1 * sample, 2.6 * worker
        extent = left, left + 1, top + 1, top
        cell.imshow(samples[worker, chunk, sample], cmap=PHASES, extent=extent)
        if sample == 0:
            cell.add_patch(Rectangle((left - 0.1, top - 0.1), 3.4, 1.2, fill=False))
            cell.text(left + 1.6, top - 0.25, f"chunk {2 * worker + chunk + 1}", ha="center")
    for worker in range(2):
        cell.text(-0.3, 2.6 * worker + 0.5, f"worker {worker + 1}", ha="right", va="center")
    cell.set(xlim=(-2.7, 7.3), ylim=(5.3, -2.2))
    cell.set_title("One cell, with four chunks", color=ORANGE)
    return figure


def save(figure: Figure, name: str) -> None:
    figure.savefig(DOCS / f"images/{name}.png", dpi=130, bbox_inches="tight")
    plt.close("all")


if __name__ == "__main__":
    for draw in grid_axes, voigt_order, boundaries, response, cells:
        with plt.rc_context({"axes.titlesize": 11}):
            save(draw(), f"concept-{draw.__name__.replace('_', '-')}")
    for example in sorted(DOCS.glob("gallery/*.py")):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            runpy.run_path(str(example))
        save(plt.gcf(), f"gallery-{example.stem.replace('_', '-')}")
