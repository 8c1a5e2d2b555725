"""The cores, memory and GPUs that this process may use, and its threads and processes on them.

Planning, a node's check and a cell's supervisor import this. So it needs only the standard library,
and loads the pools of threads and processes only to start one.
"""

import itertools
import json
import math
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from mkscale.compute.dask_internals import machine_memory
from mkscale.errors import MkscaleError

if TYPE_CHECKING:
    from concurrent.futures import Future
    from multiprocessing.connection import Connection

_PROCESS_BYTES = 200e6
# From this size on, one sample keeps all cores busy.
LARGE_VOXELS = 2**20
# For each kind of work: the voxels of a sample below which it takes no less time, and the voxels
# of all samples below which processes take longer to start than they save.
_PROCESS_THRESHOLDS = {"solves": (2**11, 2**20), "features": (2**13, 2**27)}
# The grids for whose Fourier transform a kernel is compiled. A smaller one is not worth it, and
# eight larger ones take too much memory.
COMPILED_VOXELS = range(2**12, 2**21 + 1)
THIN_WIDTH = 2**14  # Shorter rows of features are not worth compiling for.
NO_CUPY = "CuPy is not installed (extra 'gpu')"
_COMPUTE_MODES = ["default", "exclusive_thread", "prohibited", "exclusive_process"]
_PROBE_SECONDS = 120
_T = TypeVar("_T")
_helpers: "list[ProcessPool]" = []


def usable_cores() -> int:
    """Return the cores that affinity, a CPU quota and Slurm's allocation leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    return min([cores or 1, *quotas, *_counts("SLURM_CPUS_ON_NODE")])


def physical_cores(cpus: Path = Path("/sys/devices/system/cpu")) -> int:
    """Return how many cores lie behind the hardware threads that this process may use."""
    if not hasattr(os, "sched_getaffinity"):
        return usable_cores()
    threads = os.sched_getaffinity(0)
    return len({_text(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in threads})


def local_cores() -> int:
    """Return the cores that a command may fill, also within a PBS or Grid Engine job."""
    return min([usable_cores(), *batch_cores()])


def default_threads() -> int:
    """Return all cores, unless Snakemake, Dask or a job script has set OMP_NUM_THREADS lower."""
    return max(1, min([local_cores(), *_counts("OMP_NUM_THREADS")]))


def batch_cores() -> list[int]:
    """Return the cores that an enclosing PBS or Grid Engine job states, and need not enforce.

    mkscale's own jobs ignore this, since it can be less than the request that they made.
    """
    jobs = {"PBS_JOBID": "NCPUS", "JOB_ID": "NSLOTS"}
    return [count for job, name in jobs.items() if job in os.environ for count in _counts(name)]


def _counts(variable: str) -> list[int]:
    value = os.environ.get(variable, "")
    return [int(value)] if value.isdigit() else []


def cpu_quotas(root: Path, membership: Path) -> list[int]:
    """Return the whole cores that each control group of this process grants, in v1 or v2."""
    limits = []
    for line in ["0::/", *_text(membership).splitlines()]:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                limits.append(_text(root / folder / "cpu.max").split())
            elif "cpu" in controllers.split(","):
                names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
                limits.append([_text(root / "cpu" / folder / name).strip() for name in names])
    return [
        max(1, math.floor(int(limit[0]) / int(limit[1])))
        for limit in limits
        if len(limit) == 2 and limit[0].isdigit()
    ]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def free_memory() -> int:
    """Return the bytes left within the limits of the machine, a control group and `ulimit -v`."""
    import psutil  # Small samples are solved without it.

    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available, machine_memory() - used.rss]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(limit - used.vms)
    return max(0, min(room))


def processes_pay(work: Literal["solves", "features"], samples: int, voxels: int) -> bool:
    """Return whether processes beat threads on that many samples, each with that many voxels.

    Small samples spend much of their time in Python, where threads would take turns.
    """
    least_each, least_in_all = _PROCESS_THRESHOLDS[work]
    return voxels < LARGE_VOXELS and samples * max(voxels, least_each) >= least_in_all


def workers_that_fit(bytes_each: float = _PROCESS_BYTES) -> int:
    """Return how many workers have a core, and room for a process and `bytes_each` more."""
    return max(1, min(local_cores(), int(free_memory() / (bytes_each + _PROCESS_BYTES))))


class Team:
    """Threads that share a loop within a `with` block. The work must let go of the GIL."""

    def __init__(self, size: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self.size = size
        self._pool = ThreadPoolExecutor(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def job(self, count: int, prepare: Callable[[int], Callable[..., None]]) -> Callable[[], Any]:
        """Return a loop to run often. `prepare(member)` gives a member's `work(start, stop)`."""
        works = [prepare(member) for member in range(self.size)]
        if self.size == 1:
            return partial(works[0], 0, count)
        return partial(self.share, count, lambda member, *span: works[member](*span))

    def share(self, count: int, work: Callable[[int, int, int], _T]) -> list[_T]:
        """Return `work(member, start, stop)` for each part of `range(count)`. None is empty."""
        parts = min(self.size, count)
        spans = itertools.pairwise(count * part // parts for part in range(parts + 1))
        own, *others = [(member, *span) for member, span in enumerate(spans)]
        futures = [self._pool.submit(work, *other) for other in others]
        return [work(*own), *(future.result() for future in futures)]


class ProcessPool:
    """A pool of processes that start when needed, and end with this one, however it ends."""

    def __init__(self, count: int) -> None:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        context = multiprocessing.get_context("spawn")
        self._lifeline, self._held_end = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(count, context, _start_process, (self._lifeline,))

    def submit(self, function: Callable[..., _T], *arguments: Any) -> "Future[_T]":
        # A process that starts here inherits the mask, and so leaves Ctrl-C to this one.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._executor.submit(function, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        """End the processes, and give up what is under way."""
        self._held_end.close()
        self._executor.shutdown()
        self._lifeline.close()


@contextmanager
def helped_by_processes(count: int) -> Iterator[None]:
    """Give `handed_off` that many processes within the block."""
    with closing(ProcessPool(count)) as pool:
        _helpers.append(pool)
        try:
            yield
        finally:
            _helpers.remove(pool)


def handed_off(function: Callable[..., _T], *arguments: Any) -> _T:
    """Return `function(*arguments)`, from another process if there are any to help."""
    if not _helpers:
        return function(*arguments)
    from concurrent.futures import BrokenExecutor

    try:
        return _helpers[-1].submit(function, *arguments).result()
    except BrokenExecutor:
        raise MkscaleError(
            "A worker was killed, probably for lack of memory. Free some, or use fewer cores."
        ) from None


def _start_process(lifeline: "Connection") -> None:
    """Make a worker end when the lifeline's other end closes, as it does even after SIGKILL."""
    from threadpoolctl import threadpool_limits

    def follow() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=follow, daemon=True).start()
    threadpool_limits(1)


@dataclass(frozen=True)
class Gpus:
    """The GPUs that a process may use."""

    # Each has its `id` in CUDA_VISIBLE_DEVICES, and what `describe` returns.
    devices: list[dict[str, Any]] = field(default_factory=list)
    problem: str | None = None  # why there is none
    mps: bool = False

    def obstacle(self, count: int, workers: int) -> str | None:
        """Return why these cannot give `count` GPUs to that many workers, if they cannot."""
        if len(self.devices) < count:
            wanted = "needs 1 GPU" if count == 1 else f"needs {count} GPUs"
            return f"{wanted}, but {self.problem or f'this run has {len(self.devices)}'}"
        for index, device in enumerate(self.devices[:count]):
            mode, sharing = str(device["compute_mode"]), len(range(index, workers, count))
            # Under MPS its server is the one process, so an exclusive GPU can be shared.
            if mode == "prohibited" or (mode.startswith("excl") and sharing > 1 and not self.mps):
                return (
                    f"puts {sharing} workers on a GPU whose compute mode is {mode}; "
                    "use one worker for each GPU, or start MPS"
                )
        return None

    def shared_out(self, count: int, workers: int) -> list[dict[str, str]]:
        """Return each worker's environment: its GPU, and its share of that GPU's memory."""
        return [
            {
                "CUDA_VISIBLE_DEVICES": self.devices[worker % count]["id"],
                "CUPY_GPU_MEMORY_LIMIT": f"{80 / len(range(worker % count, workers, count)):.2f}%",
            }
            for worker in range(workers)
        ]


@cache
def granted() -> Gpus:
    """Ask another process for the GPUs, so that this one neither loads CUDA nor holds one."""
    package = str(Path(__file__).parents[2])
    code = (
        f"import json, sys; sys.path.append({package!r}); from {__name__} import find_gpus; "
        "print(json.dumps(vars(find_gpus())))"
    )
    try:
        command = [sys.executable, "-P", "-c", code]
        done = subprocess.run(command, capture_output=True, timeout=_PROBE_SECONDS, check=True)
        return Gpus(**json.loads(done.stdout.splitlines()[-1]))
    except (subprocess.SubprocessError, ValueError, IndexError):
        return Gpus(problem="asking CUDA for its devices crashed or hung")


def find_gpus() -> Gpus:
    """Find the GPUs without making a CUDA context, of which an exclusive GPU has only one."""
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        # Counting needs only the driver, but the work needs these libraries too. Only this form
        # of import lets CuPy find them where pip has put them.
        from cupy.cuda import cublas, cufft, cusolver, nvrtc  # noqa: F401

        nvrtc.getVersion()
    except Exception as error:  # a broken driver or CuPy can raise anything
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return Gpus(problem=NO_CUPY)
        cause = " ".join(str(error.__cause__ or error).split())[:200]
        fault = "cannot be imported" if isinstance(error, ImportError) else "finds no GPU"
        return Gpus(problem=f"CuPy {fault} ({cause})")
    # Indices or UUIDs, in the order in which CUDA numbers the devices.
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [entry.strip() for entry in listed.split(",")] if listed else map(str, range(count))
    devices = [
        {"id": id_, **describe(index)} for index, id_ in zip(range(count), ids, strict=False)
    ]
    return Gpus(devices, None if devices else "CuPy finds no GPU", _mps_is_on())


def describe(index: int) -> dict[str, Any]:
    """Return a GPU's model, memory, bus, driver, UUID and compute mode."""
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(index)
    # NVML numbers GPUs in its own way, and ignores CUDA_VISIBLE_DEVICES.
    bus = cupy.cuda.runtime.deviceGetPCIBusId(index)
    found = {"model": properties["name"].decode(), "memory_bytes": properties["totalGlobalMem"]}
    return {**found, "bus": bus, **_from_nvml(bus)}


def _from_nvml(bus: str) -> dict[str, str | None]:
    found: dict[str, str | None] = dict.fromkeys(["driver", "uuid", "compute_mode"])
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):  # some containers have CUDA but no NVML
            pynvml.nvmlInit()
            try:
                found["driver"] = pynvml.nvmlSystemGetDriverVersion()
                handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
                found["uuid"] = pynvml.nvmlDeviceGetUUID(handle)
                found["compute_mode"] = _COMPUTE_MODES[pynvml.nvmlDeviceGetComputeMode(handle)]
            finally:
                pynvml.nvmlShutdown()
    return found


def _mps_is_on() -> bool:
    # A client finds MPS by its control socket, which a stopped daemon removes.
    folder = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    return os.path.exists(Path(folder, "control"))  # noqa: PTH110 (Path raises if it may not look)
