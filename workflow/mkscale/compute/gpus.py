"""The GPUs that this process may use."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

NO_CUPY = "CuPy is not installed (extra 'gpu')"
_COMPUTE_MODES = ["default", "exclusive_thread", "prohibited", "exclusive_process"]
_PROBE_SECONDS = 120


@dataclass(frozen=True)
class Gpus:
    """Each device has its `id` in CUDA_VISIBLE_DEVICES, and what `describe` gives."""

    devices: list[dict[str, Any]] = field(default_factory=list)
    problem: str | None = None  # why there is none
    mps: bool = False

    def obstacle(self, count: int, workers: int) -> str | None:
        """Why these cannot give `count` GPUs to that many workers."""
        if len(self.devices) < count:
            wanted = f"needs {count} GPU{'s' * (count > 1)}"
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
        """Each worker's environment: its GPU, and its share of that GPU's memory."""
        return [
            {
                "CUDA_VISIBLE_DEVICES": self.devices[worker % count]["id"],
                "CUPY_GPU_MEMORY_LIMIT": f"{80 / len(range(worker % count, workers, count)):.2f}%",
            }
            for worker in range(workers)
        ]


@cache
def granted() -> Gpus:
    """Asked in another process, so that this one neither loads CUDA nor holds on to a GPU."""
    package = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({package!r}); import {__name__} as g; g.print_found()"
    try:
        command = [sys.executable, "-P", "-c", code]
        done = subprocess.run(command, capture_output=True, timeout=_PROBE_SECONDS, check=True)
        return Gpus(**json.loads(done.stdout.splitlines()[-1]))
    except (subprocess.SubprocessError, ValueError, IndexError):
        return Gpus(problem="asking CUDA for its devices crashed or hung")


def print_found() -> None:
    print(json.dumps(asdict(find())))


def find() -> Gpus:
    """It makes no CUDA context, which an exclusive GPU has only one of."""
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        load_libraries()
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


def load_libraries() -> None:
    """Counting GPUs needs only the driver, but the work needs these of CUDA's libraries too."""
    # Only this form of import lets CuPy find the libraries where pip has put them.
    from cupy.cuda import cublas, cufft, cusolver, nvrtc  # noqa: F401

    nvrtc.getVersion()


def describe(index: int) -> dict[str, Any]:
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
    """A client finds MPS by its control socket, which a stopped daemon removes."""
    folder = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    return os.path.exists(Path(folder, "control"))  # noqa: PTH110 (Path raises if it may not look)
