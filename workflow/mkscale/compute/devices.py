"""Where features are computed. Only the FFT, the sizes of batches and the copies differ."""

from mkscale.compute.arrays import Array, is_cupy, is_dask, is_on_device
from mkscale.compute.backend import Device
from mkscale.compute.cuda.backend import Cuda
from mkscale.compute.dask_internals import empty_block
from mkscale.compute.host import Host
from mkscale.errors import InputError


def device_for(x: Array, wanted: str | Device | None = None) -> Device:
    """The device that `x` is on, unless another is `wanted`."""
    if isinstance(wanted, Device):
        return wanted
    if wanted not in (None, "cpu", "gpu"):
        raise InputError(f"`device` must be 'cpu', 'gpu' or None, not {wanted!r}.")
    sample = empty_block(x) if is_dask(x) else x
    if wanted == "cpu" and is_on_device(sample):
        raise InputError("x is not on the CPU, but device is 'cpu'. Move x, or drop device.")
    if is_cupy(sample):
        return Cuda(index=None if is_dask(x) else sample.device.id)
    if is_on_device(sample):
        return Device(sample.__array_namespace__().__name__, sample.device)
    return Cuda() if wanted == "gpu" else Host()
