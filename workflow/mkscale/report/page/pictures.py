"""A study's figures as the page embeds them, by the question that each answers."""

import base64
import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from mkscale.study.figure_kinds import caption_of
from mkscale.study.layout import Layout

_FIGURE_BYTES = 5e6
_MOST_MAIN = 3
# Each section's kinds. One figure of each in the first list is in view, and the rest are folded.
_SECTIONS = {
    "request": ([], ["model"]),
    "workers": (
        ["strong-scaling", "speedup-gpus", "chunks-per-worker"],
        [
            *("weak-scaling", "speedup-workers", "speedup-sharing", "speedup-chunks"),
            *("time-grid", "memory-chunks", "accuracy-chunks", "devices", "layouts", "shapes"),
        ],
    ),
    "pipelines": (["engines", "trade-offs", "params", "parity"], ["scores"]),
    "traces": ([], ["lost-time", "copying", "task-graphs"]),
    "provenance": ([], ["structures"]),
}
_WITH_COLOUR_SCALE = ("structures", "time-grid")


@dataclass(frozen=True)
class Picture:
    caption: str
    image: str  # a PNG, in base64
    width: int  # on the page
    is_main: bool
    true_colours: bool  # whether a dark theme must leave them as they are


def pictures_by_section(names: list[str], layout: Layout) -> dict[str, list[Picture]]:
    drawn = [name for name in names if layout.figure(name).exists()]
    by_kind = defaultdict(list)
    for name in sorted(drawn, key=lambda name: not name.endswith("_fit")):
        by_kind[name.partition("_")[0]].append(name)
    sections = {}
    for section, (main, others) in _SECTIONS.items():
        in_view = [name for kind in main for name in by_kind[kind][:1]][:_MOST_MAIN]
        sections[section] = [
            Picture(
                caption_of(name),
                *_image(layout.figure(name), _FIGURE_BYTES / len(drawn)),
                is_main=name in in_view,
                true_colours=kind in _WITH_COLOUR_SCALE,
            )
            for kind in [*main, *others]
            for name in by_kind[kind]
        ]
    return sections


def _image(path: Path, most_bytes: float) -> tuple[str, int]:
    with Image.open(path) as opened:
        dots_per_inch = opened.info.get("dpi", [200])[0]
        image, width = opened.convert("RGB"), round(100 * opened.width / dots_per_inch)
    while True:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(buffer := io.BytesIO(), "png")
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= most_bytes or image.width < 300:
            return text, width
        size = image.width * 3 // 4, image.height * 3 // 4
        image = image.resize(size, Image.Resampling.LANCZOS)
