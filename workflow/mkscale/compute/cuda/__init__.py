"""The back end for NVIDIA GPUs. CuPy is imported only once there is work for one."""
