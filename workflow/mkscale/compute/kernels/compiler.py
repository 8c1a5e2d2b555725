"""Writing a vector loop in Python, and having LLVM compile it.

A kernel's Python runs once. `for i in code.range(n)` writes a loop into the kernel, while a plain
Python loop is unrolled there. Nothing checks an index, so a kernel's caller checks its arrays.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir

LANES = 8
_INDEX, _POINTER = ir.IntType(64), ir.PointerType()
_ELEMENTS = {np.bool_: ir.IntType(8), np.float32: ir.FloatType(), np.float64: ir.DoubleType()}
_compiling = threading.Lock()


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
        right = other.raw if isinstance(other, Value) else self.raw.type([float(other)] * LANES)
        fusable = getattr(self.builder, f"f{operation}")(self.raw, right, flags=["contract"])
        return Value(self.builder, fusable)

    def __add__(self, other: "Value | int") -> "Value":
        if isinstance(other, Value) and (self._is_zero or other._is_zero):
            return other if self._is_zero else self
        return self._with("add", other)

    def __sub__(self, other: "Value | int") -> "Value":
        return self + other * -1

    def __mul__(self, other: "Value | float") -> "Value":
        """LLVM may not drop a product with zero, since the other factor could be infinite."""
        if self._is_zero or other == 0:
            return Value(self.builder, self.raw.type(None))
        return self if other == 1 else self._with("mul", other)

    def __mod__(self, other: int) -> "Value":
        return self._with("urem", other)

    def at_most(self, other: "Value | int") -> "Value":
        limit = other.raw if isinstance(other, Value) else _INDEX(other)
        smaller = self.builder.icmp_signed("<", self.raw, limit)
        return Value(self.builder, self.builder.select(smaller, self.raw, limit))

    def lanes(self, order: Sequence[int], more: "Value | None" = None) -> "Value":
        """Picked from this vector, and then from `more`."""
        picks = ir.VectorType(ir.IntType(32), len(order))(list(order))
        return Value(self.builder, self.builder.shuffle_vector(self.raw, (more or self).raw, picks))

    def widened(self) -> "Value":
        doubles = ir.VectorType(ir.DoubleType(), LANES)
        return Value(self.builder, self.builder.fpext(self.raw, doubles))


@dataclass(frozen=True)
class Memory:
    """A place in an array. Adding an index moves it."""

    builder: Any
    raw: Any
    element: Any

    def __add__(self, index: Value | int) -> "Memory":
        offset = index.raw if isinstance(index, Value) else _INDEX(index)
        moved = self.builder.gep(self.raw, [offset], source_etype=self.element)
        return Memory(self.builder, moved, self.element)

    def load(self) -> Value:
        """Booleans come as floats."""
        vector = self.builder.load(self.raw, typ=ir.VectorType(self.element, LANES), align=1)
        if isinstance(self.element, ir.IntType):
            set_ = self.builder.icmp_unsigned("!=", vector, vector.type(None))
            vector = self.builder.uitofp(set_, ir.VectorType(ir.FloatType(), LANES))
        return Value(self.builder, vector)

    def repeated(self) -> Value:
        """This one element, in every lane."""
        single = self.builder.load(self.raw, typ=ir.VectorType(self.element, 1), align=1)
        return Value(self.builder, single).lanes([0] * LANES)

    def prefetch(self, count: int) -> None:
        """Start to fetch that many floats into the cache. They may lie outside the array."""
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, flag, flag, flag])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for line in range(0, count, 16):
            self.builder.call(function, [(self + line).raw, flag(0), flag(2), flag(1)])

    def store(self, vector: Value) -> None:
        self.builder.store(vector.raw, self.raw, align=1)


# The first come one at a time, so that each takes a register only while it is used.
Factors = tuple[Iterator[Value], list[Value]]


class Code:
    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def range(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """It runs at least once."""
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

    def blocks(self, stop: int, size: int) -> Iterator[Value]:
        """The starts of whole blocks. The last overlaps the one before, if it has to."""
        for start in self.range(stop, size):
            yield start.at_most(stop - size)

    def outer_sums(
        self, count: Value | int, factors: Callable[[Value], Factors], step: int = 1
    ) -> list[list[Value]]:
        """Every vector of one list times every vector of another, summed over a loop."""
        builder, sums = self._builder, []
        before, zeros = builder.block, ir.VectorType(ir.FloatType(), LANES)(None)
        for index in self.range(count, step):
            lefts, rights = factors(index)
            for left, right in ((left, right) for left in lefts for right in rights):
                builder.position_at_start(builder.block)
                so_far = builder.phi(zeros.type)
                builder.position_at_end(builder.block)
                sums.append(Value(builder, so_far) + left * right)
                so_far.add_incoming(zeros, before)
                so_far.add_incoming(sums[-1].raw, builder.block)
        return [sums[start : start + len(rights)] for start in range(0, len(sums), len(rights))]


def compiled(write: Callable[..., None], *kinds: type) -> Callable[..., None]:
    """`write(code, *arguments)` as a function of contiguous arrays of those types, or of `int`."""
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [_INDEX if k is int else _POINTER for k in kinds])
    function = ir.Function(module, signature, "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    arguments = [
        Value(builder, raw) if kind is int else Memory(builder, raw, _ELEMENTS[kind])
        for kind, raw in zip(kinds, function.args, strict=True)
    ]
    write(Code(builder), *arguments)
    builder.ret_void()
    with _compiling:
        engine = _machine_code(str(module))
        address = engine.get_function_address("kernel")
    checked: list[Any] = [
        ctypes.c_int64 if k is int else np.ctypeslib.ndpointer(k, flags="C") for k in kinds
    ]
    kernel: Any = ctypes.CFUNCTYPE(None, *checked)(address)  # a call lets go of the GIL
    kernel.engine = engine  # which owns the code
    return kernel


def _machine_code(text: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # on some systems, LLVM knows only the processor's name
        features = ""
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), features, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
    engine.finalize_object()
    return engine
