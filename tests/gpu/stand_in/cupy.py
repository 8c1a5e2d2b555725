"""A stand-in for the little of CuPy that mkscale uses. It computes on the CPU, and proves no speed.

Its arrays are on array-api-strict's second device, which NumPy cannot read. Kernels are compiled
from their real text by the host's C++ compiler. A copy down happens only when something waits for
it, so a missing wait gives wrong answers.
"""

import ctypes
import hashlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
import weakref
from contextlib import nullcontext
from functools import cache
from pathlib import Path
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
    if isinstance(values, ndarray):
        return ascontiguousarray(values)
    return strict.asarray(np.array(values), device=DEVICE)


def ascontiguousarray(values):
    own = np.from_dlpack(values)
    return values if own.flags.c_contiguous else strict.asarray(own.copy(), device=DEVICE)


def asnumpy(values):
    return np.array(np.from_dlpack(values))


def empty(shape, dtype):
    if not str(dtype).startswith("array_api_strict"):
        dtype = getattr(strict, np.dtype(dtype).name)
    values = strict.astype(strict.full(shape, 77, device=DEVICE), dtype)
    _pool.hold(values)
    return values


def _set(self, values, stream):
    assert values.shape == self.shape
    self[...] = asarray(values)


def _get(self, stream, out, blocking):
    values = asnumpy(self)
    stream.waiting.append(lambda: np.copyto(out, values, casting="no"))


ndarray.set, ndarray.get, strict.Device.id = _set, _get, 0


def _warning_of_cub(reduce):
    """Warn where CuPy would compile a reduction from CUB's headers, which takes seconds.

    It has ready ones for the last axes if the type stays, and a plain kernel for any other layout.
    """

    def reducing(values, axis=None, **options):
        result, own = reduce(values, axis=axis, **options), np.from_dlpack(values)
        axes = sorted(np.arange(own.ndim)[np.s_[:] if axis is None else np.ravel(axis)])
        are_first = axes == list(range(len(axes)))
        are_last = axes == list(range(own.ndim - len(axes), own.ndim))
        keeps_type = result.dtype == values.dtype != strict.bool
        is_ready = keeps_type and (are_last if own.flags.c_contiguous else are_first)
        if not is_ready and (
            are_first if own.flags.fortran else are_last and own.flags.c_contiguous
        ):
            warnings.warn("CuPy would compile CUB", ResourceWarning, stacklevel=2)
        return result

    return reducing


for _name in ("all", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "sum"):
    setattr(strict, _name, _warning_of_cub(getattr(strict, _name)))


class RawKernel:
    def __init__(self, source, name):
        self._run = _library(source, name).run
        parameters = source.partition(f"{name}(")[2].partition(") {")[0].split(",")
        real = source.partition("typedef ")[2].split()[0]
        self._types = [_type_of(one.replace("number", real)) for one in parameters]

    def __call__(self, blocks, threads, arguments):
        given = [np.from_dlpack(one) if isinstance(one, ndarray) else one for one in arguments]
        assert [(one.dtype, one.ndim > 0) for one in given] == self._types
        words = [one.ctypes.data if one.ndim else one for one in given]
        self._run(np.array([*blocks, *threads, *words], np.int64).ctypes)


def _type_of(parameter):
    """Its NumPy type, and whether it is an array."""
    names = {"complex<float>": "c8", "complex<double>": "c16", "float": "f4", "double": "f8"}
    names |= {"unsigned char": "u1", "long long": "i8"}
    return np.dtype(next(names[name] for name in names if name in parameter)), "*" in parameter


@cache
def _library(source, name):
    source += f'extern "C" void run(long long* words) {{ launch({name}, words); }}'
    folder = Path(os.environ.get("STAND_IN_KERNELS") or tempfile.mkdtemp())
    if not (path := folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so").exists():
        own, headers = path.with_suffix(f".{os.getpid()}"), Path(__file__).with_name("include")
        command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{headers}", "-xc++", "-", "-o", own]
        subprocess.run(command, input=source, text=True, check=True)
        own.rename(path)
    return ctypes.CDLL(path)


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
    def __init__(self):
        self.waiting = []

    def synchronize(self):
        while self.waiting:
            self.waiting.pop()()

    def record(self):
        (event := Event()).record(self)
        return event


class Event:
    def record(self, stream):
        self.stream, self.time = stream, time.perf_counter()

    def synchronize(self):
        self.stream.synchronize()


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


cuda.cufft = cuda.cublas = cuda.cusolver = None
sys.modules["cupy.cuda"] = cuda
