"""How much more memory this process can have."""

import resource

from mkscale.compute.dask_internals import machine_memory


def free_memory() -> int:
    """In bytes, within the limits of the machine, of a control group and of `ulimit -v`."""
    import psutil  # Small samples are solved without it.

    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available, machine_memory() - used.rss]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(limit - used.vms)
    return max(0, min(room))
