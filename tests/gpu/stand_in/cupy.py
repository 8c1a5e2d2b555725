"""A stand-in for the little of CuPy that mkscale uses. It computes on the CPU, and proves no speed.

Its arrays are on array-api-strict's second device, which NumPy cannot read. A copy on a side
stream happens only when something waits for it, so a missing wait gives wrong answers.
"""

import os
import sys
import time
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np

__version__ = "stand-in"
DEVICE = strict.Device("device1")
ndarray = type(strict.empty(0))
_TOTAL = int(os.environ.get("STAND_IN_GPU_BYTES", 2**30))


def visible():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    return listed.split(",") if listed else []


def asarray(values, order=None):
    return strict.asarray(np.array(values), device=DEVICE)


def asnumpy(values):
    return np.array(np.from_dlpack(values))


def empty(shape, dtype):
    dtype = dtype if dtype in (strict.float32, strict.float64) else strict.uint8
    values = strict.full(shape, 77, dtype=dtype, device=DEVICE)
    _pool.hold(values)
    return values


def _set(self, values, stream):
    assert values.base is not None and values.shape == self.shape  # noqa: PT018
    stream.waiting.append(lambda: self.__setitem__(..., asarray(values)))


ndarray.set, strict.Device.id = _set, 0


class _Pool:
    used = peak = 0

    def hold(self, values):
        size = asnumpy(values).nbytes
        if self.used + size > (self.get_limit() or _TOTAL):
            raise MemoryError("the stand-in is full")
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(values, lambda: setattr(self, "used", self.used - size))

    def get_limit(self):
        return int(float(os.environ.get("CUPY_GPU_MEMORY_LIMIT", "0%")[:-1]) / 100 * _TOTAL)

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return 0

    def total_bytes(self):
        return self.peak


class Stream:
    def __init__(self, non_blocking=False):
        self.waiting, self.done = [], 0

    def run(self, count):
        for work in self.waiting[self.done : count]:
            work()
        self.done = max(self.done, count)

    def synchronize(self):
        self.run(len(self.waiting))

    def record(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        event.synchronize()


class Event:
    def record(self, stream):
        self.stream, self.count, self.time = stream, len(stream.waiting), time.perf_counter()

    def synchronize(self):
        self.stream.run(self.count)


def _count():
    if not visible():
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(visible())


_pool, _stream = _Pool(), Stream()
_plans = SimpleNamespace(get_size=lambda: 16, set_size=abs, get_curr_memsize=lambda: 0)
fft = SimpleNamespace(
    rfftn=strict.fft.rfftn,
    irfftn=strict.fft.irfftn,
    config=SimpleNamespace(get_plan_cache=lambda: _plans),
)
cuda = SimpleNamespace(
    Device=nullcontext,
    Event=Event,
    Stream=Stream,
    get_current_stream=lambda: _stream,
    get_elapsed_time=lambda begun, ended: 1000 * (ended.time - begun.time),
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    nvrtc=SimpleNamespace(getVersion=list),
    nvtx=SimpleNamespace(available=True, RangePush=len, RangePop=list),
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceCount=_count,
        getDeviceProperties=lambda index: {"name": b"Stand-in", "totalGlobalMem": _TOTAL},
        deviceGetPCIBusId=lambda index: f"bus of {visible()[index]}",
        memGetInfo=lambda: (_TOTAL - _pool.used, _TOTAL),
    ),
)


def get_default_memory_pool():
    return _pool


cuda.cufft = cuda.cublas = None
sys.modules["cupy.cuda"] = cuda
