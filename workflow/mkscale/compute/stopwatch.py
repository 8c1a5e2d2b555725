"""A process's time in each section of its work. Only `start` turns the timing on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECTIONS = ("read", "host_to_device", "device_to_host", "fft", "matmul", "reduce")

# A GPU's times can be read only once its work is done, so a note may be a function.
Seconds = float | Callable[[], float]
_notes: list[tuple[str, Seconds]] | None = None
flop_listeners: dict[str, Callable[[float], None]] = {}  # a trace adds itself here


def start() -> None:
    global _notes
    _notes = []


def stop() -> dict[str, list[float]]:
    """Stop timing, and return the seconds of each call, by section."""
    global _notes
    notes, _notes = _notes or [], None
    calls: dict[str, list[float]] = {section: [] for section in SECTIONS}
    for section, seconds in notes:
        calls[section].append(seconds() if callable(seconds) else seconds)
    return calls


def is_on() -> bool:
    return _notes is not None


def note(section: str, seconds: Seconds) -> None:
    if (notes := _notes) is not None:
        notes.append((section, seconds))


def note_flops(count: float) -> None:
    for listener in list(flop_listeners.values()):
        listener(count)


@contextmanager
def timed(section: str) -> Iterator[None]:
    begun = time.perf_counter()
    yield
    note(section, time.perf_counter() - begun)
