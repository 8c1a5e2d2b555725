"""Stamps say what each output was made from. They lie with the results, and so go where they go."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mkscale.errors import InputError
from mkscale.files import read_json, write_json
from mkscale.study.code import Code, hash_of
from mkscale.study.hashing import digest
from mkscale.study.layout import Layout

Settings: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Stamp:
    settings: Settings
    code: Code
    inputs: dict[str, str]  # the fingerprint of each, by its path within the results
    fingerprint: str  # of the other three, as they were when the output was made

    def changed_settings(self, settings: Settings) -> list[str]:
        return list(differences(self.settings, settings))

    def changed_code(self, code: Code) -> list[str]:
        edited = [file for file in code if self.code.get(file, code[file]) != code[file]]
        # A file joins or leaves only because of an edit or a setting, which says more.
        return [f"{file} changed" for file in edited or sorted(code.keys() ^ self.code.keys())]


class Stamps:
    """The stamps of one results folder. Each is read only once."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._known: dict[Path, Stamp | None] = {}
        self._outdated: dict[Path, str | None] = {}

    def read(self, output: Path) -> Stamp | None:
        if output not in self._known:
            try:
                content = read_json(self.layout.stamp(output), "stamp")
                self._known[output] = Stamp(*(content[name] for name in Stamp.__annotations__))
            except (InputError, KeyError):  # the output is then made again
                self._known[output] = None
        return self._known[output]

    def new(self, settings: Settings, code: Code, inputs: Iterable[Path]) -> Stamp:
        """For an output of these inputs as they are now. A user's own files have no stamps."""
        root = self.layout.root
        stamps = {path: self.read(path) for path in inputs if path.is_relative_to(root)}
        made = {path.relative_to(root).as_posix(): s.fingerprint for path, s in stamps.items() if s}
        return Stamp(settings, code, made, digest([settings, code, made]))

    def assume(self, output: Path, stamp: Stamp) -> None:
        self._known[output] = stamp

    def write(self, output: Path, stamp: Stamp) -> None:
        self.assume(output, stamp)
        write_json(self.layout.stamp(output), "stamp", asdict(stamp))
        self.layout.old_stamp(output).unlink(missing_ok=True)

    def remove(self, output: Path) -> None:
        self._known[output] = None
        for path in (self.layout.stamp(output), self.layout.old_stamp(output)):
            path.unlink(missing_ok=True)

    def remade_inputs(self, stamp: Stamp) -> list[str]:
        """Says which are no longer what the stamped output was made from."""
        paths = {self.layout.root / name: made for name, made in stamp.inputs.items()}
        now = {path: self.read(path) for path in paths}
        return [f"{p} was made again" for p, s in now.items() if s and s.fingerprint != paths[p]]

    def outdated(self, output: Path) -> str | None:
        """How the code or the data behind an output has changed, however far upstream."""
        if output not in self._outdated and (stamp := self.read(output)):
            found = stamp.changed_code({file: hash_of(file) for file in stamp.code})
            found += self.remade_inputs(stamp)
            upstream = [self.outdated(self.layout.root / name) for name in stamp.inputs]
            self._outdated[output] = next(filter(None, [*found, *upstream]), None)
        return self._outdated.get(output)


def differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    """Each setting that differs, in words."""
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif (old := json.dumps(before)) != (new := json.dumps(now)):
        is_hash = re.fullmatch(r'"[0-9a-f]{16}"', new)
        shown = "" if is_hash or len(old + new) > 80 else f" from {old} to {new}"
        yield f"{key} changed{shown}"
