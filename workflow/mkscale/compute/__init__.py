"""The CPU and GPU back ends and the compiled kernels, for the solvers and the model alike."""
