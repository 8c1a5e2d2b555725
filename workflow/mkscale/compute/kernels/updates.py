"""The updates of conjugate gradients, each in one pass over the vectors."""

import numpy as np

from mkscale.compute.kernels.compiler import Code, Kernel, Memory, Value, compiled, remembered


@remembered
def turning(dtype: type, lanes: int) -> Kernel:
    """`direction = weights[0] * improved + weights[1] * direction`, where `improved` is float32."""

    def write(
        code: Code, direction: Memory, improved: Memory, weights: Memory, start: Value, stop: Value
    ) -> None:
        new, old = weights.repeated(), (weights + 1).repeated()
        for n in code.between(start * lanes, stop * lanes, lanes):
            value = (improved + n).load().converted(direction.element)
            (direction + n).store(new * value + old * (direction + n).load())

    return compiled(write, dtype, np.float32, dtype, int, int, lanes=lanes)


@remembered
def advancing(dtype: type, lanes: int) -> Kernel:
    """`solution += step * direction` and `residual -= step * response`, with a float32 copy."""

    def write(
        code: Code,
        solution: Memory,
        direction: Memory,
        residual: Memory,
        response: Memory,
        copy: Memory,
        steps: Memory,
        start: Value,
        stop: Value,
    ) -> None:
        step = steps.repeated()
        for n in code.between(start * lanes, stop * lanes, lanes):
            (solution + n).add(step * (direction + n).load())
            left = (residual + n).load() - step * (response + n).load()
            (residual + n).store(left)
            (copy + n).store(left)

    return compiled(write, *[dtype] * 4, np.float32, dtype, int, int, lanes=lanes)
