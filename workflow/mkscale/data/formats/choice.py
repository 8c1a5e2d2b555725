"""What the user has said of the array that is wanted from a file."""

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mkscale.errors import InputError

_MOST_KEYS_SHOWN = 20
_PICK = re.compile(r"(?:^|[,/]) *(channel|time) *= *(\d+)")


@dataclass(frozen=True)
class Choice:
    key: str | None = None
    others: Collection[str] = ()  # known to hold something else
    fallback: str | None = None  # taken, if it is there, where a key would be needed
    shape: tuple[int, ...] | None = None
    usual_shape: tuple[int, ...] | None = None  # taken where a shape would be needed
    dtype: str | None = None

    def among(self, path: Path, keys: Sequence[str], spare: Sequence[str] = ()) -> str:
        """A `spare` array, such as a link or a coarser copy, counts only if no other does."""
        found = self.found_in(keys) or self.found_in(spare)
        if len(found) == 1:
            if self.key is None and self.without_picks().fallback and not self._usual(found):
                warnings.warn(
                    f"The model was fitted on the array '{self.fallback}', but '{found[0]}' is "
                    "read in its place. If that holds the same phases, set `key` to it.",
                    stacklevel=2,
                )
            return found[0]
        if not (keys or spare):
            is_matlab = path.suffix.lower() == ".mat"
            hint = " Cells, structs and sparse arrays are not read." * is_matlab
            raise InputError(f"{path} holds no array of numbers.{hint}")
        shown = found or [*keys, *spare]
        more = ", among others" if len(shown) > _MOST_KEYS_SHOWN else ""
        problem = f"It has no key '{self.key}'. " if self.key and not found else ""
        raise InputError(
            f"{path} holds the arrays {shown[:_MOST_KEYS_SHOWN]}{more}. "
            f"{problem}Set `key` to one of them."
        )

    def found_in(self, keys: Sequence[str]) -> list[str]:
        if self.key is not None:
            return _named(self.key, keys)
        taken = {name for other in self.others for name in _named(other, keys)}
        found = [name for name in keys if name not in taken]
        return self._usual(found) or found

    def _usual(self, keys: Sequence[str]) -> list[str]:
        whole, array = self.fallback, self.without_picks().fallback
        return (whole and _named(whole, keys)) or (_named(array, keys) if array else [])

    def refuse_key(self, path: Path) -> None:
        if self.key is not None:
            raise InputError(f"{path} is a single array, so it has no key '{self.key}'.")

    def without_picks(self) -> "Choice":
        """In a file that states its axes, a key may end in channel=1 or time=0."""
        key, fallback = (_PICK.sub("", text or "") or None for text in (self.key, self.fallback))
        return replace(self, key=key, fallback=fallback)


def picks_in(key: str | None) -> dict[str, int]:
    """The position that a key asks for on each axis, by the axis's letter."""
    return {word[0]: int(number) for word, number in _PICK.findall(key or "")}


def _named(key: str, keys: Sequence[str]) -> list[str]:
    """By its whole path, or else by the end of it."""
    key = key.strip("/")
    return [key] if key in keys else [name for name in keys if name.endswith(f"/{key}")]
