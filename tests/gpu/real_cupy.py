"""What can be tested of the real CuPy and CUDA without a GPU. `make test-cupy` runs it."""

import os
import re
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np
import pynvml
import pytest
from distributed.protocol import dask_deserialize

from mkscale.compute.backend import Pointwise
from mkscale.compute.cuda import kernels
from mkscale.compute.cuda.backend import let_cupy_travel
from mkscale.compute.cuda.kernels import Kernel, traced
from mkscale.physics import minimize, plain
from mkscale.physics.conductivity import ConductivitySolver
from mkscale.physics.stiffness import StiffnessSolver
from mkscale.physics.tortuosity import TortuositySolver

PACKAGES = Path(__file__).parents[2] / "workflow"
SOURCES = "\n".join(path.read_text() for path in (PACKAGES / "mkscale").rglob("*.py"))
OF_OBJECTS = {
    "cuda.Stream": ["record", "synchronize"],
    "cuda.Event": ["record", "synchronize"],
    "cuda.MemoryPool": ["free_bytes", "get_limit", "total_bytes", "used_bytes"],
    "cuda.nvtx": ["available", "RangePop", "RangePush"],
    "cuda": ["get_elapsed_time"],
    "ndarray": ["device", "get", "set"],
    "fft": ["irfftn", "rfftn"],
}


def used(prefix):
    names = set(re.findall(rf"{prefix}\.([\w.]*\w)", SOURCES))
    assert len(names) > 5
    return names


def test_every_name_that_mkscale_calls_exists():
    methods = [f"{owner}.{name}" for owner, names in OF_OBJECTS.items() for name in names]
    attrgetter(*used(r"""(?:(?<![".])\bcupy|_cupy\(\)|\["cupy"\])"""), *methods)(cupy)
    attrgetter(*used(r"\bxp"))(array_api_compat.cupy)
    attrgetter(*used("pynvml"))(pynvml)
    assert callable(cupyx.empty_pinned)
    assert (pynvml.NVML_COMPUTEMODE_PROHIBITED, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS) == (2, 3)


def in_new_process(code):
    environment = os.environ | {"PYTHONPATH": str(PACKAGES)}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)


def test_a_gpu_is_accepted_with_cuda_from_pip():
    code = """if True:
        import cupy
        from mkscale.compute import machine
        cupy.cuda.runtime.getDeviceCount = lambda: 1
        machine.describe = lambda index: {}
        print(machine.find_gpus().problem, cupy.cuda.cufft.getVersion() > 0)
    """
    assert in_new_process(code) == "None True\n"


def test_dask_pickles_a_cupy_array_whatever_serialiser_it_has():
    """No array can be allocated without a GPU, so this one pickles as a list."""
    code = """if True:
        import copyreg, sys, types, cupy
        from distributed.protocol import dask_serialize, pickle, serialize
        from mkscale.compute.cuda.backend import let_cupy_travel
        copyreg.pickle(cupy.ndarray, lambda _: (list, ()))
        array = cupy._core.core._ndarray_base.__new__(cupy.ndarray)
        def report():
            print(serialize(array, on_error="message")[0]["serializer"])
        report()
        numba = sys.modules["distributed.protocol.numba"] = types.ModuleType("numba")
        numba.dask_deserialize_numba_array = None
        let_cupy_travel()
        report()
        print(pickle.loads(pickle.dumps([array, lambda: 0]))[0])
        print("distributed.protocol.cupy" in sys.modules)
        import distributed.protocol.cupy
        print(dask_serialize.dispatch(cupy.ndarray).__module__)
        let_cupy_travel()
        report()
    """
    said = ["error", "pickle", "[]", "False", "distributed.protocol.cupy", "pickle"]
    assert in_new_process(code).split() == said


def test_an_array_that_dask_sent_in_its_own_way_arrives_without_numba(monkeypatch):
    monkeypatch.setattr(cupy, "asarray", np.array)  # There is no GPU to put it on.
    let_cupy_travel()
    sent = np.arange(6.0).reshape(2, 3).T
    header = sent.__array_interface__ | {"strides": sent.strides}
    receive = dask_deserialize.dispatch(cupy.ndarray)
    assert receive(header, [memoryview(sent.tobytes("A"))]).tolist() == sent.tolist()


def fused_kernels(dims, real, boundary):
    """Each `Pointwise` of the solvers, with the numbers of fields that it takes."""
    uses, spacing = [(minimize._plus, [1, 1, 1])], (1.0, 2.5, 2.0)[:dims]
    solvers = [
        StiffnessSolver(dims, {"young": [1, 2], "poisson": [0.3, 0.3]}, spacing=spacing),
        StiffnessSolver(dims, {"young": [0, 2], "poisson": [0.3, 0.3]}, spacing=spacing),
        ConductivitySolver(dims, {"conductivity": [1, 2]}),
        ConductivitySolver(dims, {"conductivity": [0, 2]}, spacing=spacing),
        TortuositySolver(dims, {"phase": 0})._network(1),
    ]
    for element in (solver.under(boundary).element for solver in solvers):
        operators, components = plain._Operators(element.law, element.modes), len(element.ramps)
        counts = [components, len(element.table), components * dims]
        uses += [(one, counts) for one in vars(operators).values()]
        uses += [(operators.forces, counts[:2]), (plain._yielding, [components, dims + 2])]
    known = [one for module in (minimize, plain) for one in vars(module).values()]
    assert {one for one in known if isinstance(one, Pointwise)} <= {one for one, _ in uses}
    nodes = solvers[0].under(boundary).element.nodes((51,) * dims)
    for function, counts in uses:
        kinds = [((2, count, *nodes), f"float{real}") for count in counts[:2]]
        kinds += [((1, count, *[1] * dims), f"float{real}") for count in counts[2:]]
        if function is plain._yielding and boundary == "periodic":
            kinds[0] = kinds[0][0], f"complex{2 * real}"
        yield traced(function._function, kinds)[0]


KERNELS = [one for one in vars(kernels).values() if isinstance(one, Kernel)]
KERNELS += [*fused_kernels(3, 32, "periodic"), *fused_kernels(2, 64, "periodic")]
WITH_FACES = [*fused_kernels(3, 64, "faces"), *fused_kernels(2, 32, "faces")]


def report_on(kernel, architecture):
    """What the compiler says of the kernel's resources."""
    headers = Path(cupy.__file__).parent / "_core/include"
    options = [f"-I{headers}", *(f"-I{headers}/cupy/_cccl/{n}" for n in ("libcudacxx", "thrust"))]
    options += [f"-I{path}" for path in Path(cupy.__file__).parents[1].glob("nvidia/*/include")]
    options += ["--std=c++17", "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    program = cupy.cuda.nvrtc.createProgram(kernel.source, "kernel.cu", [], [])
    try:
        cupy.cuda.nvrtc.compileProgram(program, options)
    except cupy.cuda.nvrtc.NVRTCError:
        pytest.fail(cupy.cuda.nvrtc.getProgramLog(program))
    assert kernel.name.encode() in cupy.cuda.nvrtc.getCUBIN(program)
    return cupy.cuda.nvrtc.getProgramLog(program)


@pytest.mark.parametrize("kernel", KERNELS + WITH_FACES, ids=attrgetter("name"))
def test_no_kernel_spills_or_fills_a_multiprocessor(kernel):
    report = report_on(kernel, "sm_90")
    assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
    registers = int(re.search(r"Used (\d+) registers", report)[1])
    blocks = 2**16 // (-(-registers // 8) * 8 * kernels._THREADS)  # on one multiprocessor
    assert blocks >= (3 if kernel.real == "float" else 2)


@pytest.mark.parametrize("kernel", KERNELS, ids=attrgetter("name"))
def test_every_kernel_compiles_for_an_old_gpu(kernel):
    report_on(kernel, "sm_75")
