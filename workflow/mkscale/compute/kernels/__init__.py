"""The CPU's inner loops, compiled for this processor and these sizes when first needed.

BLAS spends half its time rearranging matrices as small or as thin as these. Numba would add two
seconds to every worker's start, where LLVM alone takes a few tenths.
"""

import os
import warnings
from functools import cache


def are_usable() -> bool:
    """Return whether to compile. If not, plain array code does the same work more slowly."""
    return os.environ.get("MKSCALE_PLAIN", "") in ("", "0") and _llvm_works()


@cache
def _llvm_works() -> bool:
    try:
        from llvmlite import binding

        from mkscale.compute.kernels.compiler import compiled

        binding.check_jit_execution()
        compiled(lambda _: None)()
    except (ImportError, OSError, RuntimeError) as error:
        warnings.warn(
            f"LLVM cannot be used ({error}), so mkscale is several times slower. Reinstall "
            "llvmlite, or set MKSCALE_PLAIN=1 to accept that.",
            stacklevel=1,
        )
        return False
    return True
