"""A cell, which is one combination of a sweep's settings, and the names of cells and engines."""

import hashlib
import json
import re
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

# mkscale's engines, each with its kind: the module that has it, and so the packages that it needs.
BUILT_IN = {"spectral": "spectral", "pymks": "pymks", "pymks-lstsq": "pymks"}
OWN = "own"  # the kind of a user's factory, and its features and regressor in the tables
COMMAND = "command"  # the kind of a user's command, and the stage of its cells
NO_MODEL = "none"  # the features and the regressor of a cell that fits no model
FITTING = ("pca", "fit", "predict")  # the stages that have a model
_LONGEST_PARAMS = 60  # characters of a name, which must fit into a file's


@dataclass(frozen=True)
class Cell:
    """One value on each axis of a sweep, on one site.

    That of a command has the dataset "" and 0 chunks.
    """

    dataset: str
    stage: str
    engine: str
    samples: int
    chunks: int
    workers: int
    threads: int = 1
    device: str = "cpu"
    nodes: int = 1
    gpus: int = 0
    layout: str = "rechunked"
    memory_limit: str | None = None
    worker_saturation: str = "1.1"  # as text, since JSON has no infinity
    work_stealing: bool = True
    site: str = "local"
    params: dict[str, Any] | None = None  # those that differ from the engine's own values

    @property
    def name(self) -> str:
        """The name of the cell's folder. It omits defaults, so that a new axis renames nothing."""
        data, chunks = ([slug(self.dataset)], [f"c{self.chunks}"]) if self.dataset else ([], [])
        parts = [slug(self.site, "site"), *data, self.stage, slug(self.engine, "engine")]
        parts += [f"n{self.samples}", *chunks, f"w{self.workers}"]
        for axis in AXES[AXES.index("threads") :]:
            if (value := getattr(self, axis)) != getattr(Cell, axis):
                parts.append(f"{axis}-{value}".replace(".", "p"))
        return "_".join(parts) + _params_in_name(self.params or {})

    @property
    def check(self) -> str | None:
        """The name of the check of mkscale's own needs, which a cluster's nodes must pass."""
        if self.site == "local" or not (self.gpus or self.engine in BUILT_IN):
            return None
        return f"{slug(self.site, 'site')}_{'gpu' if self.gpus else BUILT_IN[self.engine]}"

    @property
    def workers_by_node(self) -> list[int]:
        """The number of workers on each node: as even as can be, with the fuller nodes first."""
        return [len(range(node, self.workers, self.nodes)) for node in range(self.nodes)]

    @property
    def cores_per_node(self) -> int:
        return self.workers_by_node[0] * self.threads


AXES = [field.name for field in fields(Cell) if field.name not in ("site", "params")]


def engine_kind(factory: str) -> str:
    return BUILT_IN.get(factory, OWN)


def engine_check(site: str, engine: str) -> str:
    """Return the name of the check that an engine of the config must pass, on any site."""
    return f"{slug(site, 'site')}_engine-{slug(engine, 'engine')}"


def param_text(value: Any) -> str:
    """Write a param's value for the tables, as JSON. Text that cannot be mistaken has no quotes."""
    if value and isinstance(value, str):  # An empty field means that there is no value.
        try:
            json.loads(value)
        except ValueError:
            return value
    return json.dumps(value, ensure_ascii=False)


def _params_in_name(params: dict[str, Any]) -> str:
    """Return the end of a cell's name. Params that cannot be spelt safely get a hash as well."""
    texts = {name: _text_in_name(value) for name, value in params.items()}
    parts = "".join(f"_param_{name}-{text}" for name, text in texts.items())
    is_plain = all(re.fullmatch(r"[a-z][a-z0-9_]*|\d+(\.\d+)?", text) for text in texts.values())
    if not parts or (is_plain and parts.islower() and len(parts) <= _LONGEST_PARAMS):
        return parts.replace(".", "p")
    readable = re.sub(r"[^a-z0-9_-]+", "", parts.lower())[:_LONGEST_PARAMS]
    return f"{readable}-{hashlib.sha256(json.dumps(params).encode()).hexdigest()[:8]}"


def _text_in_name(value: Any) -> str:
    # Text such as 1.10 needs no quotes here, since no number is written like that.
    is_decimal = isinstance(value, str) and re.fullmatch(r"\d+\.\d+", value)
    return value if is_decimal and str(float(value)) != value else param_text(value)


def slug(name: str, kind: str = "dataset") -> str:
    """Return `name` as part of a path. Names stay different, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:40]
    if plain == name:
        return name
    return f"{plain or kind}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class FactoryName(NamedTuple):
    """Where the function or class is that makes a user's model."""

    place: str  # a Python file, or a module
    name: str

    @property
    def is_file(self) -> bool:
        return self.place.endswith(".py")


def split_factory(text: str) -> FactoryName | None:
    """Split FILE.py:name or package.module:name. For any other text, return None."""
    found = re.fullmatch(r"(.+\.py|\w+(?:\.\w+)*):(\w+)", text)
    return FactoryName(*found.groups()) if found else None


def make_importable(factory: str) -> None:
    """Put a factory's folders on the path, last so that a stray file there hides no library."""
    if named := split_factory(factory):
        beside = [Path(named.place).absolute().parent] if named.is_file else []
        sys.path += map(str, [*beside, Path.cwd()])
