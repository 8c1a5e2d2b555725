"""Processes for work that spends so much time in Python that threads would take turns."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from mkscale.errors import MkscaleError

PROCESS_BYTES = 200e6
_T = TypeVar("_T")
_helpers: "list[ProcessPool]" = []


class ProcessPool:
    """Its processes start as they are needed, and end with this one, however that ends."""

    def __init__(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._lifeline, self._held_end = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(count, context, _start_process, (self._lifeline,))

    def submit(self, function: Callable[..., _T], *arguments: Any) -> Future[_T]:
        # A process that starts here inherits the mask, and so leaves Ctrl-C to this one.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._executor.submit(function, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        """Whatever is under way is given up."""
        self._held_end.close()
        self._executor.shutdown()
        self._lifeline.close()


@contextmanager
def helped_by_processes(count: int) -> Iterator[None]:
    """Within this, `handed_off` has that many."""
    with closing(ProcessPool(count)) as pool:
        _helpers.append(pool)
        try:
            yield
        finally:
            _helpers.remove(pool)


def handed_off(function: Callable[..., _T], *arguments: Any) -> _T:
    """`function(*arguments)`, in another process if there are any to help."""
    if not _helpers:
        return function(*arguments)
    try:
        return _helpers[-1].submit(function, *arguments).result()
    except BrokenProcessPool:
        raise MkscaleError(
            "A worker was killed, probably for lack of memory. Free some, or use fewer cores."
        ) from None


def _start_process(lifeline: Connection) -> None:
    """It ends when the other end of the lifeline closes, as it does even after SIGKILL."""
    from threadpoolctl import threadpool_limits

    def follow() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=follow, daemon=True).start()
    threadpool_limits(1)
