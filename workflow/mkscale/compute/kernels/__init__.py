"""The CPU's inner loops, compiled for this processor and these sizes when first needed.

BLAS spends half its time rearranging matrices as small or as thin as these. Numba would add two
seconds to every worker's start, where LLVM alone takes a few tenths.
"""
