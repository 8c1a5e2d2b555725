"""The compiler of vector loops that are written in Python, by LLVM, with a cache on disk.

A kernel's Python runs once. `for i in code.range(n)` writes a loop into the kernel, while a plain
Python loop is unrolled there. Nothing checks an index, so a kernel's caller checks its arrays.
"""

import ctypes
import hashlib
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import llvmlite
import numpy as np
from llvmlite import binding, ir
from platformdirs import user_cache_path

from mkscale.files import replacing

LANES = 8  # unless a kernel asks for another width
_INDEX, _POINTER = ir.IntType(64), ir.PointerType()
_ELEMENTS = {
    **dict.fromkeys([np.bool_, np.uint8], ir.IntType(8)),
    np.int64: _INDEX,
    np.float16: ir.HalfType(),
    np.float32: ir.FloatType(),
    np.float64: ir.DoubleType(),
}
_MOST_CHOICES = 13  # Beyond this, a table is read one lane at a time.
_CACHE_LINE = 64
_MOST_FILES = 500  # in the cache
_CHECKSUM_BYTES = 32
_compiling = threading.RLock()
# A forked process would otherwise wait for a thread that it lacks.
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)
_P = ParamSpec("_P")
_T = TypeVar("_T")


def compiled(write: Callable[..., None], *kinds: type, lanes: int = LANES) -> "Kernel":
    """Compile `write(code, *arguments)` for contiguous arrays of those types, or for `int`."""
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [_INDEX if k is int else _POINTER for k in kinds])
    function = ir.Function(module, signature, "kernel")
    function.attributes.alignstack = 64  # Otherwise, spilled vectors straddle lines of the cache.
    builder = ir.IRBuilder(function.append_basic_block())
    arguments = [
        Value(builder, raw) if kind is int else Memory(builder, raw, _ELEMENTS[kind], lanes)
        for kind, raw in zip(kinds, function.args, strict=True)
    ]
    write(code := Code(builder), *arguments)
    builder.ret_void()
    with _compiling:
        symbols = {name: callee.address for name, callee in code.callees.items()}
        engine = _loaded(str(module), symbols)
        address = engine.get_function_address("kernel")
    return Kernel(kinds, address, (engine, *code.callees.values()))


def remembered(make: Callable[_P, _T]) -> Callable[_P, _T]:
    """Cache what `make` compiles, and have other threads wait for it rather than compile too."""
    cached: Any = lru_cache(maxsize=32)(make)

    def once(*arguments: _P.args, **options: _P.kwargs) -> _T:
        with _compiling:
            return cached(*arguments, **options)

    return once


@dataclass(frozen=True)
class Value:
    """An index, or a vector."""

    builder: Any
    raw: Any

    @property
    def _is_zero(self) -> bool:
        return isinstance(self.raw, ir.Constant)

    def _with(self, operation: str, other: "Value | float") -> "Value":
        if self.raw.type == _INDEX:
            right = other.raw if isinstance(other, Value) else _INDEX(other)
            return Value(self.builder, getattr(self.builder, operation)(self.raw, right))
        right = other.raw if isinstance(other, Value) else self.raw.type(float(other))
        fusable = getattr(self.builder, f"f{operation}")(self.raw, right, flags=["contract"])
        return Value(self.builder, fusable)

    def __add__(self, other: "Value | int") -> "Value":
        if isinstance(other, Value) and (self._is_zero or other._is_zero):
            return other if self._is_zero else self
        return self._with("add", other)

    def __sub__(self, other: "Value | int") -> "Value":
        return self + other * -1

    def __mul__(self, other: "Value | float") -> "Value":
        # LLVM may not drop a product with zero, since the other factor could be infinite.
        if self._is_zero or other == 0:
            return Value(self.builder, self.raw.type(None))
        return self if other == 1 else self._with("mul", other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._with("urem", other)

    def __floordiv__(self, other: "Value | int") -> "Value":
        return self._with("udiv", other)

    def at_most(self, other: "Value | int") -> "Value":
        return self._kept_if("<", other)

    def at_least(self, other: "Value | int") -> "Value":
        return self._kept_if(">", other)

    def _kept_if(self, comparison: str, other: "Value | int") -> "Value":
        limit = other.raw if isinstance(other, Value) else _INDEX(other)
        holds = self.builder.icmp_signed(comparison, self.raw, limit)
        return Value(self.builder, self.builder.select(holds, self.raw, limit))

    def inverse(self) -> "Value":
        """Return 1 over each lane, or 0 for 0."""
        builder, zero = self.builder, self.raw.type(None)
        quotient = builder.fdiv(self.raw.type(1.0), self.raw)
        is_zero = builder.fcmp_ordered("==", self.raw, zero)
        return Value(builder, builder.select(is_zero, zero, quotient))

    def lanes(self, order: Sequence[int], more: "Value | None" = None) -> "Value":
        """Return the lanes at these places, which count through this vector and then `more`."""
        picks = ir.VectorType(ir.IntType(32), len(order))(list(order))
        return Value(self.builder, self.builder.shuffle_vector(self.raw, (more or self).raw, picks))

    def converted(self, element: Any) -> "Value":
        if element == self.raw.type.element:
            return self
        widens = element == ir.DoubleType() or self.raw.type.element == ir.HalfType()
        convert = self.builder.fpext if widens else self.builder.fptrunc
        return Value(self.builder, convert(self.raw, ir.VectorType(element, self.raw.type.count)))


@dataclass(frozen=True)
class Memory:
    """A place in an array. Adding an index moves it."""

    builder: Any
    raw: Any
    element: Any
    width: int  # of the vectors, in lanes

    def __add__(self, index: Value | int) -> "Memory":
        offset = index.raw if isinstance(index, Value) else _INDEX(index)
        moved = self.builder.gep(self.raw, [offset], source_etype=self.element)
        return Memory(self.builder, moved, self.element, self.width)

    @property
    def single(self) -> "Memory":
        """The same place, for vectors of one lane."""
        return Memory(self.builder, self.raw, self.element, 1)

    def load(self) -> Value:
        """Load a vector. Booleans and float16 come as float32."""
        vector = self._read(self.width)
        if isinstance(self.element, ir.IntType):
            set_ = self.builder.icmp_unsigned("!=", vector, vector.type(None))
            vector = self.builder.uitofp(set_, ir.VectorType(ir.FloatType(), self.width))
        value = Value(self.builder, vector)
        return value.converted(ir.FloatType()) if self.element == ir.HalfType() else value

    def _read(self, count: int) -> Any:
        return self.builder.load(self.raw, typ=ir.VectorType(self.element, count), align=1)

    def index(self) -> Value:
        """Load this one element as an index."""
        single = self.builder.load(self.raw, typ=self.element)
        return Value(self.builder, self.builder.zext(single, _INDEX))

    def look_up(self, table: "Memory", size: int) -> Value:
        """Load the entries of a table of that size, at a vector of these bytes."""
        builder, found = self.builder, table.repeated()
        if size > _MOST_CHOICES:
            for lane in range(self.width):
                order = [self.width if n == lane else n for n in range(self.width)]
                found = found.lanes(order, (table + (self + lane).index()).repeated())
            return found
        whole = ir.IntType(32 if table.element == ir.FloatType() else 64)
        keys = builder.zext(self._read(self.width), ir.VectorType(whole, self.width))
        for key in range(1, size):
            chosen = builder.icmp_signed("==", keys, keys.type(key))
            entry = (table + key).repeated()
            found = Value(builder, builder.select(chosen, entry.raw, found.raw))
        return found

    def repeated(self) -> Value:
        """Load this one element into every lane."""
        return Value(self.builder, self._read(1)).lanes([0] * self.width)

    def prefetch(self, count: int) -> None:
        """Start to fetch that many floats into the cache. They may lie outside the array."""
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, flag, flag, flag])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for line in range(0, count, 16):
            self.builder.call(function, [(self + line).raw, flag(0), flag(2), flag(1)])

    def store(self, vector: Value) -> None:
        self.builder.store(vector.converted(self.element).raw, self.raw, align=1)

    def add(self, vector: Value) -> None:
        self.store(self.load() + vector.converted(self.element))

    def clear(self) -> None:
        self.store(Value(self.builder, ir.VectorType(self.element, self.width)(None)))


class Code:
    """The body of a kernel, into which these methods write loops and calls."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder
        self.callees: dict[str, Kernel] = {}

    def range(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Write a loop, which runs at least once."""
        builder, before = self._builder, self._builder.block
        builder.branch(body := builder.append_basic_block())
        builder.position_at_end(body)
        index = Value(builder, builder.phi(_INDEX))
        index.raw.add_incoming(_INDEX(0), before)
        yield index
        index.raw.add_incoming((following := index + step).raw, builder.block)
        more = builder.icmp_signed("<", (following - stop).raw, _INDEX(0))
        builder.cbranch(more, body, after := builder.append_basic_block())
        builder.position_at_end(after)

    def between(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        for index in self.range(stop - start, step):
            yield index + start

    def call(self, kernel: "Kernel", *arguments: Memory | Value | int) -> None:
        # The callee goes by a name, since its address would differ in the next process.
        builder, name = self._builder, f"mkscale_callee_{len(self.callees)}"
        self.callees[name] = kernel
        raw = [_INDEX(one) if isinstance(one, int) else one.raw for one in arguments]
        signature = ir.FunctionType(ir.VoidType(), [one.type for one in raw])
        builder.call(ir.Function(builder.module, signature, name), raw)

    def blocks(self, stop: int, size: int) -> Iterator[Value]:
        """Loop over the starts of whole blocks. The last may overlap the one before."""
        for start in self.range(stop, size):
            yield start.at_most(stop - size)

    def sums(
        self, count: Value | int, terms: Callable[[Value], Iterable[Value]], step: int = 1
    ) -> list[Value]:
        """Sum each term over a loop. They come one at a time, to take few registers."""
        builder, before, sums = self._builder, self._builder.block, []
        for index in self.range(count, step):
            for term in terms(index):
                builder.position_at_start(builder.block)
                so_far = builder.phi(term.raw.type)
                builder.position_at_end(builder.block)
                sums.append(Value(builder, so_far) + term)
                so_far.add_incoming(term.raw.type(None), before)
                so_far.add_incoming(sums[-1].raw, builder.block)
        return sums


@dataclass(frozen=True, eq=False)
class Kernel:
    """Machine code. A call lets go of the GIL."""

    kinds: tuple[type, ...]
    address: int
    owners: tuple[Any, ...]  # of its code, and of the code that it calls

    def __call__(self, *arguments: Any) -> None:
        self.on(*arguments)()

    def on(self, *first: Any) -> Callable[..., None]:
        """Bind the first arguments, check them and keep them alive. The rest must be `int`."""
        pairs = zip(self.kinds, first, strict=False)
        checked = [one if kind is int else _address(one, kind) for kind, one in pairs]
        # An address takes 64 bits, as a whole number does.
        function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.kinds))(self.address)
        function.owners = self, first
        return partial(function, *checked)


def _address(array: np.ndarray, kind: type) -> int:
    if array.dtype != kind or not array.flags.c_contiguous:
        raise TypeError(f"A kernel needs a contiguous array of {kind.__name__}.")
    return array.ctypes.data


def widest_lanes() -> int:
    """Return how many float32 values this processor takes at once, but at least `LANES`."""
    return 16 if "+avx512f" in _features() else LANES


def converts_float16() -> bool:
    """Return whether this processor does. If not, LLVM would call a library that is not there."""
    return "+f16c" in _features() or _triple().startswith(("aarch64", "arm64"))


def aligned(
    shape: tuple[int, ...], dtype: type, make: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """Return an array, none of whose vectors straddles two lines of the cache."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = make(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def padded(size: int, lanes: int) -> int:
    """Round a size up to whole vectors."""
    return size + -size % lanes


def transposed(rows: list[Value]) -> list[Value]:
    """Transpose as many vectors as they have lanes, by swapping corners of ever smaller squares."""
    count = len(rows)
    bit = count // 2
    while bit:
        upper = [count + (lane ^ bit) if lane & bit else lane for lane in range(count)]
        lower = [count + lane if lane & bit else lane ^ bit for lane in range(count)]
        rows = [
            rows[n & ~bit].lanes(lower if n & bit else upper, rows[n | bit]) for n in range(count)
        ]
        bit //= 2
    return rows


def dot(one: list[Value], other: list[Value]) -> Value:
    first, *rest = (a * b for a, b in zip(one, other, strict=True))
    return sum(rest, first)


def _loaded(text: str, symbols: Mapping[str, int]) -> Any:
    """Return an engine that holds the code. `symbols` has the addresses of its callees."""
    target = binding.Target.from_triple(_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), _features(), jit=True)
    path = _cache_file(text)
    if not (code := _read(path)):
        module = binding.parse_assembly(text)
        module.data_layout = str(machine.target_data)
        _write(path, code := machine.emit_object(module))
    for name, address in symbols.items():
        binding.add_symbol(name, address)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@cache
def _features() -> str:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # On some systems, LLVM knows only the processor's name.
        return ""


@cache
def _triple() -> str:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_process_triple()


def _cache_file(text: str) -> Path:
    # The nodes of a cluster may share a home folder, and differ in all of these.
    compiler = [llvmlite.__version__, str(binding.llvm_version_info)]
    key = "\n".join([*compiler, _triple(), binding.get_host_cpu_name(), _features(), text])
    return user_cache_path("mkscale") / "kernels" / hashlib.sha256(key.encode()).hexdigest()


def _read(path: Path) -> bytes | None:
    # Damaged code would crash the process, and another user's could do anything.
    with suppress(OSError), path.open("rb") as file:
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
        is_own = os.fstat(file.fileno()).st_uid == os.getuid()
        if is_own and hashlib.sha256(code).digest() == checksum:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    # Where the cache cannot be written, each process compiles for itself.
    with suppress(OSError):
        with replacing(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(hashlib.sha256(code).digest() + code)
        files = sorted(path.parent.glob("[!.]*"), key=os.path.getmtime)
        for old in files[:-_MOST_FILES]:
            old.unlink()
